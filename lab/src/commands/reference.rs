//! `lab reference`, which writes `docs/command-line.md`.

use clap_markdown::{MarkdownOptions, help_markdown_command_custom};
use serde_json::json;

use crate::cli::{self, Shared};
use crate::output::Printout;

/// Print every command's help as Markdown
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {}

pub fn run(_: Args, _: &Shared) -> anyhow::Result<Printout> {
    let options =
        MarkdownOptions::new().title("The command line".into()).show_footer(false).show_table_of_contents(false);
    let page = help_markdown_command_custom(
        &with_notes_for_page(cli::definition().mut_subcommands(with_notes_for_page)),
        &options,
    );
    let page =
        format!("<!-- Written by `lab reference`. Edit the help in lab/src, not this page. -->\n{}\n", page.trim_end());
    Ok(Printout::new(&page, json!({ "markdown": page })))
}

/// Exit codes have a page of their own. Examples are laid out in columns, which Markdown would run together.
fn with_notes_for_page(command: clap::Command) -> clap::Command {
    let notes = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let paragraphs = notes.split("\n\n").filter_map(|paragraph| paragraph.split("Exit code").next()).map(str::trim_end);
    match Vec::from_iter(paragraphs.filter(|it| !it.is_empty())).join("\n\n") {
        notes if notes.is_empty() => command.after_help(None::<&str>),
        notes => command.after_help(format!("```text\n{notes}\n```")),
    }
}
