//! `lab list`.

use exl3_record::Verdict;
use exl3_runner::{ListedMutant, Listing};

use crate::cli::Shared;
use crate::gate_run;
use crate::output::Printout;

/// Show the gates and their mutants; fail if a patch no longer matches
#[derive(clap::Args)]
pub struct Args {
    /// Also show the automatic mutants, and the code that has none
    #[arg(long)]
    auto: bool,
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let listing = Listing::of(&gate_run::project(shared)?, args.auto)?;
    let mut lines = Vec::new();
    for gate in &listing.gates {
        let control = if gate.control { " (control)" } else { "" };
        lines.push(format!("{}{control}  {}", gate.name, gate.about.as_deref().unwrap_or_default()));
        let floor = gate.floor.as_ref().map(|floor| floor.name.as_str());
        let only_floor = gate.floor.iter().filter(|floor| gate.mutants.iter().all(|own| own.name != floor.name));
        lines.extend(gate.mutants.iter().chain(only_floor).map(|mutant| describe(mutant, floor)));
        if gate.mutants.is_empty() {
            lines.push("  no mutant: nothing shows that this gate can fail".to_owned());
        }
    }
    if !listing.unlisted.is_empty() {
        lines.push("In no gate".to_owned());
        lines.extend(listing.unlisted.iter().map(|mutant| describe(mutant, None)));
    }
    if args.auto {
        lines.push(format!("Automatic: {}", listing.automatic.len()));
        lines.extend(listing.automatic.iter().map(|it| format!("{} (line {})", describe(&it.mutant, None), it.line)));
        let skipped = listing.skipped.iter().map(|it| (&it.site, &it.why));
        lines.extend(skipped.map(|(at, why)| format!("  skipped {}:{}-{}: {why}", at.file, at.line, at.end_line)));
    }
    lines.extend(listing.stale_waivers.iter().map(|stale| format!("STALE: {stale}")));
    // Names are the user's, and must not steer the terminal.
    let text: String = lines.iter().map(|line| line.trim_end().replace(char::is_control, " ") + "\n").collect();
    let verdict = if listing.has_stale() { Verdict::Incomplete } else { Verdict::Pass };
    Ok(Printout::new(text, serde_json::to_value(&listing)?).exit(verdict.exit_code()))
}

fn describe(mutant: &ListedMutant, floor: Option<&str>) -> String {
    let marks = [
        mutant.harmless.then(|| "harmless".to_owned()),
        mutant.only_on.map(|device| format!("{device} only")),
        (floor == Some(&mutant.name)).then(|| "floor".to_owned()),
    ];
    let marks: String = marks.iter().flatten().map(|mark| format!("[{mark}] ")).collect();
    match &mutant.stale {
        Some(why) => format!("  {:<28} STALE: {why}", mutant.name),
        None => format!("  {:<28} {marks}{}", mutant.name, mutant.about.as_deref().unwrap_or_default()),
    }
}
