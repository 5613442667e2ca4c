//! The checker on streams of accesses that no kernel made.

use exl3_checker::{Checker, Kind, Note, Order, Rules};

const BUFFER: usize = 0x10_0000;
const HOUSE: Rules = Rules { no_unwritten_reads: true, dependent_launch: true };

fn with_buffer(rules: Rules) -> Checker {
    let mut checker = Checker::new(rules);
    checker.add_buffer(BUFFER..BUFFER + 64).unwrap();
    checker
}

/// Runs a block whose threads do these things to the buffer's first word, and returns the first finding's kind.
fn launch(checker: &mut Checker, notes: &[(usize, Note)]) -> Option<Kind> {
    checker.begin_launch(64, &[], &[]).unwrap();
    checker.begin_block([0; 3]);
    let verdict = notes.iter().try_for_each(|&(thread, note)| checker.note(thread, note, BUFFER, 4));
    verdict.and(checker.end_launch()).err().map(|finding| finding.kind)
}

#[test]
fn races_are_found_with_no_house_rules() {
    let mut checker = with_buffer(Rules::default());
    assert_eq!(launch(&mut checker, &[(0, Note::Read), (0, Note::Write)]), None);
    assert_eq!(launch(&mut checker, &[(0, Note::Write), (40, Note::Read)]), Some(Kind::Race));
}

#[test]
fn discarded_bytes_are_unwritten_again() {
    let (mut checker, read) = (with_buffer(HOUSE), [(0, Note::WaitForPreviousKernel), (0, Note::Read)]);
    checker.host_wrote(BUFFER, 64);
    checker.discard(BUFFER + 4, 60);
    assert_eq!(launch(&mut checker, &read), None);
    checker.discard(BUFFER, 4);
    assert_eq!(launch(&mut checker, &read), Some(Kind::Uninit));
}

#[test]
fn an_older_result_is_settled_only_if_the_kernel_between_waited_before_it_released() {
    let (wait, release) = ((0, Note::WaitForPreviousKernel), (0, Note::ReleaseNextKernel));
    for (between, expected) in [([wait, release], None), ([release, wait], Some(Kind::Race))] {
        let mut checker = with_buffer(HOUSE);
        assert_eq!(launch(&mut checker, &[wait, (0, Note::Write)]), None);
        assert_eq!(launch(&mut checker, &between), None);
        assert_eq!(launch(&mut checker, &[(0, Note::ReadGlobal), wait]), expected);
        assert_eq!(launch(&mut checker, &[(0, Note::Read), wait]), Some(Kind::Race));
    }
}

#[test]
fn a_reversed_order_runs_back_to_front() {
    for (seed, len) in (0..8).flat_map(|seed| (1..20).map(move |len| (seed, len))) {
        let order = Order::new(seed, len);
        assert!((0..len).all(|position| order.reversed().at(position) == order.at(len - 1 - position)));
    }
}
