use exl3_record::Outcome::*;
use exl3_record::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::examples::*;

fn merged(runs: impl IntoIterator<Item = Run>) -> Result<Run, String> {
    merge(runs.into_iter().enumerate().map(|(index, run)| (format!("run{index}"), run)).collect())
        .map_err(|e| e.to_string())
}

fn shard(device: Device, index: usize, count: usize) -> Run {
    Run { device, shard: Some(Shard { index, count }), ..run([gate("g", [mutant(&format!("m{index}"), Caught)])]) }
}

fn other_cpu() -> Device {
    device(DeviceKind::Cpu, "Xeon", "x86_64")
}

#[test]
fn shards_count_from_zero() {
    assert_eq!("0/2".parse(), Ok(Shard { index: 0, count: 2 }));
    for bad in ["2/2", "0/0", "1", "-1/2", "a/b", ""] {
        assert!(bad.parse::<Shard>().is_err(), "{bad}");
    }
}

#[test]
fn shards_become_one_whole_run() {
    let whole = merged([shard(cpu(), 1, 2), shard(cpu(), 0, 2)]).unwrap();
    assert_eq!(whole, run([gate("g", [mutant("m1", Caught), mutant("m0", Caught)])]));
}

#[test]
fn a_missing_shard_is_refused() {
    let missing = "shard 1/3 is missing for cpu (Zen, x86_64), which has 2 of its 3 shards";
    assert_eq!(merged([shard(cpu(), 0, 3), shard(cpu(), 2, 3)]).unwrap_err(), missing);
    assert_eq!(merged([shard(cpu(), 0, 3), shard(other_cpu(), 2, 3)]).unwrap_err(), missing);
    assert!(merged([shard(cpu(), 0, 2)]).unwrap_err().contains("1/2 is missing"));
}

#[test]
fn another_device_cannot_stand_in_for_a_missing_shard() {
    assert!(merged([shard(cpu(), 0, 2), shard(thor(), 1, 2)]).unwrap_err().contains("is missing"));
    let error = merged([shard(cpu(), 0, 2), shard(cpu(), 1, 2), shard(other_cpu(), 0, 2)]).unwrap_err();
    assert!(error.starts_with("shard 1/2 is missing for cpu (Xeon"), "{error}");
}

#[test]
fn a_repeated_shard_or_run_is_refused() {
    let error = merged([shard(cpu(), 0, 2), shard(cpu(), 1, 2), shard(cpu(), 0, 2)]).unwrap_err();
    assert_eq!(error, "shard 0/2 is repeated: run0 and run2 both hold it");
    let once = run([gate("g", [mutant("m", Caught)])]);
    assert!(merged([once.clone(), once]).unwrap_err().starts_with("run1 has mutant m of gate g on cpu"));
}

#[test]
fn runs_that_do_not_belong_together_are_refused() {
    let refusal = |second| merged([shard(cpu(), 0, 2), second]).unwrap_err();
    let second = shard(cpu(), 1, 2);
    assert!(refusal(Run { source_digest: "edited".into(), ..second.clone() }).contains("different source"));
    assert!(refusal(Run { seed: 1, ..second }).contains("different seeds"));
    assert!(refusal(shard(cpu(), 1, 3)).contains("different numbers of shards"));
    assert_eq!(merge(vec![]), Err(MergeError::Nothing));
}

#[test]
fn shards_on_unlike_hosts_are_one_device_unless_each_has_them_all() {
    let pooled = merged([shard(cpu(), 0, 2), shard(other_cpu(), 1, 2)]).unwrap();
    assert_eq!((pooled.device.name.as_str(), pooled.gates.len(), pooled.devices().len()), ("Xeon + Zen", 1, 1));
    let apart = merged([shard(cpu(), 0, 1), shard(other_cpu(), 0, 1)]).unwrap();
    assert_eq!(apart.devices(), [&cpu(), &other_cpu()]);
}

#[test]
fn devices_keep_their_own_gates_and_the_worse_verdict_wins() {
    let on_thor = Run { device: thor(), ..run([gate("g", [mutant("m", Missed)])]) };
    let both = merged([run([gate("g", [mutant("m", Caught)])]), on_thor]).unwrap();
    assert_eq!(both.gates.iter().map(|gate| gate.device.clone()).collect::<Vec<_>>(), [Some(cpu()), Some(thor())]);
    assert_eq!(both.exit_code, 2);
    assert_eq!(Run::from_json(&both.to_json()).unwrap(), both);

    let again = merged([Run { device: thor(), ..run([gate("g", [mutant("n", Caught)])]) }, both]).unwrap();
    assert_eq!(again.devices(), [&thor(), &cpu()]);
    assert_eq!(again.gates.iter().map(|gate| gate.mutants.len()).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn one_bad_shard_spoils_the_whole_in_either_order() {
    let good = shard(cpu(), 0, 2);
    let mut red = shard(cpu(), 1, 2);
    red.gates[0].baseline = Baseline::from_cases(vec![case(3.0)]);
    for (bad, exit) in [(red, 4), (Run { state: State::Running, ..shard(cpu(), 1, 2) }, 5)] {
        assert_eq!(merged([good.clone(), bad.clone()]).unwrap().exit_code, exit);
        assert_eq!(merged([bad, good.clone()]).unwrap().exit_code, exit);
    }
}

#[test]
fn merging_keeps_what_only_one_run_knows() {
    let skipped = |line| Skipped { site: Site { file: "a.cu".into(), line, end_line: line }, why: "a macro".into() };
    let first = Run {
        started: 20,
        seconds: 2.0,
        command: Some("lab matrix".into()),
        skipped: vec![skipped(1)],
        ..run([gate("g", [left_out("race")])])
    };
    let baseline = Baseline::from_cases(vec![case(0.5)]);
    let second = Run {
        started: 10,
        seconds: 3.0,
        commit: Some("abc".into()),
        skipped: vec![skipped(1), skipped(2)],
        sources: [("a.cu".into(), "text".into())].into(),
        ..run([GateResult {
            floor: Some(0.5),
            mutants_available: 2,
            baseline,
            ..gate("g", [left_out("race"), left_out("wide")])
        }])
    };
    let both = merged([first.clone(), second.clone()]).unwrap();
    let gates = vec![GateResult { baseline: first.gates[0].baseline.clone(), ..second.gates[0].clone() }];
    assert_eq!(both, Run { seconds: 5.0, gates, ..second }.concluded());
}

#[test]
fn merging_a_matrix_with_a_named_gate_excuses_neither() {
    let control = |name, scope| run([GateResult { control: true, scope, ..gate("g", [mutant(name, Missed)]) }]);
    assert_eq!(merged([control("a", Scope::Matrix), control("b", Scope::Gate)]).unwrap().exit_code, 2);
    assert_eq!(
        merged([control("a", Scope::Matrix), control("b", Scope::Matrix), run([gate("h", [mutant("c", Caught)])])])
            .unwrap()
            .exit_code,
        0
    );
    let bare = |scope| run([GateResult { scope, ..gate("g", []) }]);
    assert_eq!(merged([bare(Scope::Gate), bare(Scope::Matrix)]).unwrap().exit_code, 2);
}

#[test]
fn an_automatic_mutant_is_caught_if_any_gate_of_the_device_catches_it() {
    let both =
        merged([run([gate("a", [automatic("m", Missed)])]), run([gate("b", [automatic("m", Caught)])])]).unwrap();
    assert_eq!(
        Vec::from_iter(both.mutants().map(|(gate, mutant)| (gate.name.as_str(), mutant.outcome))),
        [("b", Caught)]
    );
}

#[test]
fn a_merge_of_two_commits_names_both() {
    let at = |commit: &str, name| Run { commit: Some(commit.into()), ..run([gate(name, [])]) };
    assert_eq!(merged([at("1a", "a"), at("2b", "b"), at("1a", "c")]).unwrap().commit.unwrap(), "1a + 2b");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn splitting_and_merging_changes_no_verdict_or_score(
        outcomes in prop::collection::vec(prop::sample::select(&[Caught, Caught, Caught, Missed, Stale, FalseAlarm, Equivalent]), 1..8),
        count in 1..6usize,
    ) {
        let mutants: Vec<_> = outcomes.iter().enumerate().map(|(i, &outcome)| automatic(&i.to_string(), outcome)).collect();
        let whole = run([gate("g", mutants.clone())]).concluded();
        let joined = merged((0..count).map(|index| {
            let part: Vec<_> = mutants.iter().skip(index).step_by(count).cloned().collect();
            Run { shard: Some(Shard { index, count }), ..run([gate("g", part)]) }
        })).unwrap();
        prop_assert_eq!((joined.exit_code, joined.score), (whole.exit_code, whole.score));
    }
}

#[test]
fn samples_of_other_gates_add_up_and_one_on_another_device_does_not() {
    let sampled = |name, device| Run { device, sample: Some(Sample { taken: 2, of: 6 }), ..run([gate(name, [])]) };
    assert_eq!(merged([sampled("a", cpu()), sampled("b", cpu())]).unwrap().sample, Some(Sample { taken: 4, of: 12 }));
    assert_eq!(merged([sampled("a", cpu()), sampled("a", thor())]).unwrap().sample, Some(Sample { taken: 2, of: 6 }));
}
