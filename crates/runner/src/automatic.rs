//! Where automatic mutants and probes enter a plan.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use exl3_mutants::{AutoTarget, GateSpec, InnerPath, Language, Mutant, auto, is_defined};
use exl3_record::{Site, Skipped};
use globset::GlobBuilder;

use crate::Project;
use crate::plan::{Origin, Planned};
use crate::roles::is_test;

/// Automatic mutants, each once, and the code that none could be made from.
#[derive(Default)]
pub(crate) struct Generated<'a> {
    pub mutants: Vec<Planned<'a>>,
    pub skipped: Vec<Skipped>,
}

impl<'a> Generated<'a> {
    /// `places` has each mutant's index by its name.
    fn add(&mut self, places: &mut HashMap<String, usize>, mutant: Mutant, origin: Origin, gates: &[&'a GateSpec]) {
        let place = *places.entry(mutant.name.clone()).or_insert(self.mutants.len());
        if place == self.mutants.len() {
            self.mutants.push(Planned { mutant, gates: Vec::new(), origin });
        }
        let new: Vec<_> = gates.iter().filter(|gate| !self.mutants[place].has_gate(gate)).collect();
        self.mutants[place].gates.extend(new);
    }

    fn skip(&mut self, file: &InnerPath, line: usize, end_line: usize, why: &str) {
        let skipped = Skipped { site: Site { file: file.to_string(), line, end_line }, why: why.to_owned() };
        if !self.skipped.contains(&skipped) {
            self.skipped.push(skipped);
        }
    }
}

pub(crate) fn generate<'a>(project: &Project, gates: impl IntoIterator<Item = &'a GateSpec>) -> Result<Generated<'a>> {
    let (mut generated, mut places) = (Generated::default(), HashMap::new());
    for (target, gates) in targets(project, gates, &[])? {
        let found = auto::generate(project.source(), &target).map_err(|why| anyhow!(why));
        let (mutants, unreadable) = found.with_context(|| format!("`auto` of gate `{}`", gates[0].name))?;
        for automatic in mutants.into_iter().filter(|it| !it.host_only || project.mutates_host_branches) {
            generated.add(&mut places, automatic.mutant.clone(), Origin::Automatic(automatic.into()), &gates);
        }
        unreadable.iter().for_each(|lines| generated.skip(&target.file, lines.line, lines.end_line, lines.why));
    }
    Ok(generated)
}

/// Those of the kernels in each gate's `auto`, or if it has none, in every CUDA file that is not a test.
pub(crate) fn probes<'a>(project: &Project, gates: impl IntoIterator<Item = &'a GateSpec>) -> Result<Generated<'a>> {
    let is_kernel_file = |file: &str| (file.ends_with(".cu") || file.ends_with(".cuh")) && !is_test(file.as_ref());
    let files = project.backend.files(&project.manifest)?.into_iter().filter(|file| is_kernel_file(file.as_str()));
    let everywhere: Vec<_> = files.map(AutoTarget::whole).collect();
    let (mut generated, mut places) = (Generated::default(), HashMap::new());
    for (target, gates) in targets(project, gates, &everywhere)? {
        let AutoTarget { file, functions, .. } = &target;
        let text = project.source().read(file).map_err(|error| format!("{file}: {error}"));
        let kernels = text.and_then(|text| exl3_mutants::probes(&target, &text));
        kernels.as_ref().err().into_iter().for_each(|why| generated.skip(file, 1, 1, why));
        let is_wanted =
            |kernel: &str| functions.is_empty() || functions.iter().any(|it| kernel.split('-').next() == Some(it));
        for probed in kernels.into_iter().flatten().filter(|probed| is_wanted(&probed.kernel)) {
            let lacks =
                ["the parser cannot read this kernel", "no store was found in this kernel, so it is only skipped"];
            if let Some(why) = lacks.get(probed.mutants.len()) {
                generated.skip(file, probed.line, probed.line, why);
            }
            probed.mutants.into_iter().for_each(|mutant| generated.add(&mut places, mutant, Origin::Probe, &gates));
        }
    }
    Ok(generated)
}

/// Each file that the gates' `auto` names, with its gates. `otherwise` serves a gate that has no `auto`.
pub(crate) fn targets<'a>(
    project: &Project,
    gates: impl IntoIterator<Item = &'a GateSpec>,
    otherwise: &[AutoTarget],
) -> Result<Vec<(AutoTarget, Vec<&'a GateSpec>)>> {
    let (mut wanted, mut files) = (Vec::<(AutoTarget, Vec<&GateSpec>)>::new(), None);
    for gate in gates {
        for written in if gate.auto.is_empty() { otherwise } else { &gate.auto } {
            let mut expanded = vec![written.clone()];
            if is_glob(project, &written.file) {
                let files = match &mut files {
                    Some(files) => files,
                    None => files.insert(project.backend.files(&project.manifest)?),
                };
                expanded =
                    expand(project, written, files).with_context(|| format!("`auto` of gate `{}`", gate.name))?;
            }
            for target in expanded {
                match wanted.iter_mut().find(|(known, _)| *known == target) {
                    Some((_, gates)) => gates.push(gate),
                    None => wanted.push((target, vec![gate])),
                }
            }
        }
    }
    Ok(wanted)
}

pub(crate) fn is_glob(project: &Project, path: &InnerPath) -> bool {
    path.as_str().contains(['*', '?', '[', '{']) && project.source().read(path).is_err()
}

/// The source files that it matches. Tests are among them only if the glob itself speaks of tests.
pub(crate) fn matching<'f>(glob: &InnerPath, files: &'f [InnerPath]) -> Result<Vec<&'f InnerPath>> {
    let matcher = GlobBuilder::new(glob.as_str()).literal_separator(true).build()?.compile_matcher();
    let is_wanted =
        |file: &InnerPath| Language::of(file).is_some() && (is_test(glob.as_ref()) || !is_test(file.as_ref()));
    let matched: Vec<_> = files.iter().filter(|file| matcher.is_match(file) && is_wanted(file)).collect();
    ensure!(!matched.is_empty(), "`{glob}` matches no file of C, C++, CUDA or Python that is not a test");
    Ok(matched)
}

/// Each file that a glob matches, with those of the named functions that it defines.
fn expand(project: &Project, glob: &AutoTarget, files: &[InnerPath]) -> Result<Vec<AutoTarget>> {
    let mut targets = Vec::new();
    for file in matching(&glob.file, files)? {
        let text = project.source().read(file).unwrap_or_default();
        let functions: Vec<_> = glob.functions.iter().filter(|name| is_defined(file, &text, name)).cloned().collect();
        targets.extend((functions.is_empty() == glob.functions.is_empty()).then(|| AutoTarget {
            file: file.clone(),
            functions,
            ..glob.clone()
        }));
    }
    let lacking = glob.functions.iter().find(|name| !targets.iter().any(|target| target.functions.contains(name)));
    ensure!(lacking.is_none(), "no file of `{}` defines `{}`", glob.file, lacking.map_or("", String::as_str));
    Ok(targets)
}
