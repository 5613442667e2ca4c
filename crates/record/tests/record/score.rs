use exl3_record::Outcome::*;
use exl3_record::*;

use crate::examples::*;

#[test]
fn the_score_counts_faults_that_a_gate_could_have_caught() {
    let caught = |name, reason| Mutant { reason: Some(reason), ..automatic(name, Caught) };
    let mutants = [
        caught("a", Reason::Numeric),
        caught("b", Reason::Numeric),
        caught("c", Reason::Fault),
        caught("d", Reason::Timeout),
        automatic("e", Waived),
        Mutant { case: Some(case(0.5)), ..automatic("f", Waived) },
        automatic("g", Uncovered),
        Mutant { operator: Some("index".into()), ..automatic("h", Missed) },
        automatic("i", Equivalent),
        automatic("j", Unviable),
        mutant("named", Missed),
    ];
    let score = run([gate("g", mutants)]).concluded().score.unwrap();
    assert_eq!((score.all.judged(), score.all.share, score.all.count(Equivalent)), (8, Some(0.75), 1));
    assert_eq!((score.without_fault.judged(), score.without_fault.share), (4, Some(0.75)));
    assert_eq!((score.by_operator["index"].share, score.by_operator["store"].judged()), (Some(0.0), 7));
    assert_eq!(score.by_reason, [(Reason::Numeric, 2), (Reason::Fault, 1), (Reason::Timeout, 1)].into());
}

#[test]
fn a_mutant_counts_once_for_each_device() {
    let on_thor = Gate { device: Some(thor()), ..gate("a", [automatic("m", Missed)]) };
    let gates = [gate("a", [automatic("m", Missed)]), gate("b", [automatic("m", Caught)]), on_thor];
    assert_eq!(Score::of(&run(gates)).unwrap().all.outcomes, [(Caught, 1), (Missed, 1)].into());
}

#[test]
fn there_is_no_score_without_automatic_mutants_that_count() {
    let control = Gate { control: true, ..gate("narrow", [automatic("m", Missed)]) };
    assert_eq!(Score::of(&run([gate("g", [mutant("m", Caught)]), control])), None);
    assert_eq!(Tally::of(&[automatic("m", Equivalent)]).share, None);
}
