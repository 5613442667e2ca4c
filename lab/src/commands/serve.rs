//! `lab serve`.

use std::net::ToSocketAddrs;
use std::path::PathBuf;

use anyhow::Context;
use bytesize::ByteSize;
use exl3_engine::Settings;
use exl3_server::text::Tokenizer;
use exl3_server::{Access, Server};
use serde_json::json;

use crate::cli::Shared;
use crate::generation::options::EngineOptions;
use crate::output::{Printout, note};

/// Serve a DeepSeek-V4 checkpoint behind an OpenAI-compatible API
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lab serve fixtures/tiny")]
pub struct Args {
    /// The checkpoint's folder, or a file in it
    checkpoint: PathBuf,
    /// The address to listen on; one that other machines can reach needs --api-key
    #[arg(long, default_value = "127.0.0.1", value_name = "H")]
    host: String,
    /// The port to listen on; 0 takes any that is free
    #[arg(long, default_value_t = 8000, value_name = "P")]
    port: u16,
    /// Require this bearer token
    #[arg(long, env = "LAB_API_KEY", hide_env_values = true, value_name = "K")]
    api_key: Option<String>,
    /// Let web pages from ORIGIN call, as in http://localhost:3000; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The model's name in the API [default: the folder's]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// The KV cache's size in tokens, for all requests together
    #[arg(long, default_value_t = 131_072, value_name = "N")]
    context: usize,
    /// How many requests run at once
    #[arg(long, default_value_t = 8, value_name = "N")]
    sequences: usize,
    /// How many more may wait
    #[arg(long, default_value_t = 256, value_name = "N")]
    queue: u16,
    /// Device memory for resuming earlier prompts; 0 turns that off
    #[arg(long, default_value = "512MiB", value_name = "SIZE")]
    snapshot_memory: ByteSize,
    #[command(flatten)]
    engine: EngineOptions,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let address = (args.host.trim_matches(['[', ']']), args.port).to_socket_addrs().ok();
    let address = address.and_then(|found| found.min_by_key(|address| address.is_ipv6()));
    let address = address.with_context(|| format!("--host {}: is not an address or a known name", args.host))?;
    let server = Server::bind(address, Access { api_key: args.api_key, origins: args.allow_origin })?;

    let checkpoint = args.engine.open(&args.checkpoint)?;
    let root = std::fs::canonicalize(checkpoint.folder())?;
    let name = args.name.unwrap_or_else(|| root.file_name().unwrap_or_default().display().to_string());
    let tokenizer = Tokenizer::read(&checkpoint.folder().join("tokenizer.json"))?;
    let mut settings = Settings::default();
    (settings.context, settings.sequences) = (args.context, args.sequences);
    settings.snapshot_bytes = args.snapshot_memory.as_u64() as usize;
    let mut engine = args.engine.load(&checkpoint, shared.device, settings)?;
    drop(checkpoint);
    note("Compiling the kernels.");
    engine.warm_up()?;

    let announce = |address| note(&format!("Serving {name} at http://{address}/v1"));
    server.run(engine, tokenizer, (name.clone(), root.display().to_string()), args.queue.into(), announce)?;
    Ok(Printout::new("", json!({})))
}
