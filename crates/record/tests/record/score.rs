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
    assert_eq!((score.all.judged(), score.all.share, score.all.count(Equivalent)), (6, Some(4.0 / 6.0), 1));
    assert_eq!((score.without_fault.judged(), score.without_fault.share), (3, Some(2.0 / 3.0)));
    assert_eq!((score.by_operator["index"].share, score.by_operator["store"].judged()), (Some(0.0), 5));
    assert_eq!(score.by_reason, [(Reason::Numeric, 2), (Reason::Fault, 1), (Reason::Timeout, 1)].into());
}

#[test]
fn a_waiver_earns_no_score() {
    assert_eq!(Tally::of(&[automatic("m", Waived)]).share, None);
    assert_eq!(Tally::of(&[automatic("m", Waived), automatic("n", Missed)]).share, Some(0.0));
}

#[test]
fn a_mutant_counts_once_with_its_worst_outcome_on_any_gate_or_device() {
    let on_thor = GateResult {
        device: Some(thor()),
        ..gate("a", [automatic("m", Missed), left_out("race"), mutant("both", Caught)])
    };
    let gates = [
        gate("a", [automatic("m", Caught), mutant("race", Caught), mutant("both", Caught)]),
        gate("b", [mutant("both", Caught)]),
        on_thor,
    ];
    assert_eq!(Tally::of(run(gates).distinct_mutants()).outcomes, [(Caught, 2), (Missed, 1)].into());
}

#[test]
fn there_is_no_score_without_automatic_mutants_that_count() {
    let control = GateResult { control: true, ..gate("narrow", [automatic("m", Missed)]) };
    assert_eq!(Score::of(&run([gate("g", [mutant("m", Caught)]), control])), None);
    assert_eq!(Tally::of(&[automatic("m", Equivalent)]).share, None);
}
