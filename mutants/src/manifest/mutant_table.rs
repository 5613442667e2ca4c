//! Turns a `[mutants.NAME]` table into a mutant, refusing keys that contradict each other.

use super::ReadFile;
use super::schema::{EditTable, MutantTable};
use crate::{Action, Change, DeviceKind, Edit, Hazard, Mutant};

pub(super) fn mutant(name: &str, table: MutantTable, read: ReadFile<'_>) -> Result<Mutant, String> {
    if matches!(name, "" | "all" | "auto") {
        return Err("choose another name: `--mutate` gives this one a meaning of its own".to_owned());
    }
    let MutantTable { file, find, replace, append, within, count, .. } = table;
    let own = EditTable { file, find, replace, append, within, count };
    let edits_itself = own.find.is_some() || own.replace.is_some() || own.append.is_some();
    let mutant = match (edits_itself, table.patch, table.edits) {
        (true, None, None) => Mutant::new(name, Change::Edits(vec![edit(&own, &own)?])),
        (false, None, Some(edits)) if !edits.is_empty() => {
            Mutant::new(name, Change::Edits(edits.iter().map(|table| edit(table, &own)).collect::<Result<_, _>>()?))
        }
        (false, Some(_), None) if own.within.is_some() || own.count.is_some() => {
            return Err("`within` and `count` do not apply to a `patch`".to_owned());
        }
        (false, Some(patch), None) => {
            let diff = read(&patch).map_err(|error| format!("cannot read {patch}: {error}"))?;
            Mutant::from_diff(name, &diff, "".as_ref()).map_err(|why| format!("{patch}: {why}"))?
        }
        _ => return Err("it needs exactly one of `find` with `replace`, `append`, `patch` and `edits`".to_owned()),
    };
    let hazard = if table.hangs { Some(Hazard::Hangs) } else { table.faults.then_some(Hazard::Faults) };
    if table.harmless && hazard.is_some() {
        return Err("a harmless rewrite neither faults nor hangs".to_owned());
    }
    if let Some(arch) = &table.arch {
        let is_named = arch.strip_prefix("sm_").is_some_and(|number| number.parse::<u32>().is_ok());
        if !is_named || table.only_on != Some(DeviceKind::Cuda) {
            return Err("`arch` is a name such as \"sm_90\", with no letter after it, and needs `only_on = \"cuda\"`"
                .to_owned());
        }
    }
    let MutantTable { about, class, harmless, only_on, arch, unlaunched, try_first, .. } = table;
    Ok(Mutant { about, class, harmless, only_on, arch, hazard, unlaunched, try_first, ..mutant })
}

/// An edit takes the `file`, `within` and `count` that it lacks from its mutant.
fn edit(table: &EditTable, mutant: &EditTable) -> Result<Edit, String> {
    let file = table.file.clone().or_else(|| mutant.file.clone()).ok_or("it needs a `file`")?;
    let count = table.count.or(mutant.count).unwrap_or(1);
    let action = match (&table.find, &table.replace, &table.append) {
        (Some(find), _, _) if find.is_empty() => return Err("`find` is empty".to_owned()),
        (Some(_), _, _) if count == 0 => return Err("`count` must be at least 1".to_owned()),
        (Some(find), Some(replace), None) => {
            let within = table.within.clone().or_else(|| mutant.within.clone());
            Action::Replace { find: find.clone(), replace: replace.clone(), within, count }
        }
        (None, None, Some(text)) if table.within.is_none() && table.count.is_none() => Action::Append(text.clone()),
        (_, _, Some(_)) => return Err("`append` takes no `find`, `replace`, `within` or `count`".to_owned()),
        _ => return Err("`find` and `replace` go together; to delete text, write replace = \"\"".to_owned()),
    };
    Ok(Edit { file, action })
}
