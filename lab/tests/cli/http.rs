//! A running `lab serve`, and just enough of a client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use serde_json::Value;

use crate::sandbox::Sandbox;

pub struct Served {
    child: Child,
    address: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Served {
    /// Serves the sandbox's `model` on a free port. With passes of at most 64 rows, no batch changes a result's bits.
    pub fn start(sandbox: &Sandbox, options: &str) -> Self {
        let mut command = sandbox.engine_command(&format!("serve model --port 0 --chunk 64 {options}"));
        let mut served = Self { child: command.env_remove("LAB_API_KEY").spawn().unwrap(), address: String::new() };
        let (mut said, mut stderr) = (String::new(), BufReader::new(served.child.stderr.as_mut().unwrap()));
        while !said.ends_with("/v1\n") {
            assert!(stderr.read_line(&mut said).unwrap() > 0, "{said}");
        }
        served.address = said.rsplit_once("http://").unwrap().1.trim_end_matches("/v1\n").into();
        served
    }

    /// `line` is a method and a path, and each of `headers` ends with CRLF.
    pub fn send(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let request = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    pub fn ask(&self, line: &str, headers: &str, body: &str) -> Answer {
        let mut text = String::new();
        self.send(line, headers, body).read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.ask(&format!("POST {path}"), "", &body.to_string())
    }

    pub fn metric(&self, name: &str) -> usize {
        let text = self.ask("GET /metrics", "", "").body;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Answer {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    /// The data of a whole stream.
    pub fn chunks(&self) -> Vec<Value> {
        let events = self.body.strip_suffix("data: [DONE]\n\n").unwrap().split("\n\n");
        events.filter_map(|event| event.strip_prefix("data: ")).map(|data| data.parse().unwrap()).collect()
    }
}
