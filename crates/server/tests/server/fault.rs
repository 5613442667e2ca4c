use std::io::{Read, Write};
use std::net::TcpStream;

use exl3_device::{Device, Options, Source, Target};
use exl3_engine::{Engine, Settings};
use exl3_server::{Access, Server};

/// The device fails at the first step, for want of a sampler that compiles.
#[test]
fn a_failure_of_the_device_is_told_to_the_client_and_ends_the_server() {
    let mut files = exl3_engine::kernel_source().files().clone();
    files.insert("sample.cu".into(), "#error broken\n".into());
    let device = Device::open(Target::Cpu, Source::new(files), Options::default()).unwrap();
    let engine = Engine::from_weights(&device, &exl3_fixtures::tiny(), &Settings::default(), |_, _| {}).unwrap();

    let (server, mut client) = (Server::bind(([127, 0, 0, 1], 0).into(), Access::default()).unwrap(), None);
    let outcome = server.run(engine, crate::tokenizer(&[]), Default::default(), 0, |address| {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "POST /v1/completions HTTP/1.0\r\nContent-Length: 15\r\n\r\n{{\"prompt\": [0]}}").unwrap();
        client = Some(stream);
    });
    assert!(outcome.unwrap_err().to_string().contains("the device failed"));
    let mut answer = String::new();
    client.unwrap().read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 500") && answer.contains("engine_failed"), "{answer}");
}
