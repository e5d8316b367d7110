use nova_engine::read_check::ReadCheck;

use crate::at_ms;

#[test]
fn rule_11_requests_share_a_check_but_never_join_one_already_begun() {
    let mut check = ReadCheck::new(at_ms(0));
    let (first, second) = (check.take_ticket(at_ms(0)), check.take_ticket(at_ms(0)));
    let round = check.poll_round(at_ms(0), false).unwrap();
    assert_eq!(check.poll_round(at_ms(0), false), None, "one round serves both");

    let late = check.take_ticket(at_ms(1));
    check.handle_round(at_ms(2), round, true);
    assert!(check.confirmed() >= first.max(second));
    assert!(check.confirmed() < late, "that round could predate a takeover");
    assert_eq!(check.poll_round(at_ms(2), false), Some(late));
}

#[test]
fn rule_11_a_flight_is_evidence_only_for_requests_that_came_before_it() {
    let mut check = ReadCheck::new(at_ms(0));
    let (early, flight) = (check.take_ticket(at_ms(0)), check.last_ticket());
    let late = check.take_ticket(at_ms(1));
    check.handle_evidence(at_ms(2), flight);
    assert!((early..late).contains(&check.confirmed()));
}

#[test]
fn rule_11_a_watched_holder_checks_each_second_and_doubts_after_three() {
    let mut check = ReadCheck::new(at_ms(0));
    assert_eq!(check.poll_round(at_ms(5000), false), None, "an idle holder asks nothing");
    assert_eq!(check.poll_round(at_ms(999), true), None);
    let round = check.poll_round(at_ms(1000), true).unwrap();
    assert!(!check.is_in_doubt(at_ms(3999)));
    assert!(check.is_in_doubt(at_ms(4000)));

    check.handle_round(at_ms(4500), round, true);
    assert!(!check.is_in_doubt(at_ms(4500)));
}
