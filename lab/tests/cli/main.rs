//! The `lab` binary, run as a user runs it.

mod adoption;
mod automatic;
mod built_in;
mod cards;
mod check;
mod dequant;
mod evidence;
mod examples;
mod exec;
mod exec_gates;
mod exec_programs;
mod forms;
mod ground_truth;
mod http;
mod judging;
mod matrix;
mod models;
mod ownership;
mod released;
mod run;
mod sandbox;
mod scratch;
mod serve;
mod traps;
mod usage;
mod variants;
