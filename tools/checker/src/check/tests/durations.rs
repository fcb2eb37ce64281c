use super::story::{END, PLAIN, READER, STEADY, Story};
use crate::check::Rule;
use crate::history::{Answer, FaultKind, Target};

#[test]
fn a_read_ends_within_max_wait_and_both_timeouts_whatever_fails() {
    let story = Story::new(PLAIN).fault(FaultKind::Freeze, Target::Server(0), 0..20_000);
    for story in [story.clone(), story.answering(Answer::NoLoad)] {
        assert_eq!(story.long_read(READER, 1000..12_000), Ok(None));
        assert_eq!(story.long_read(READER, 1000..12_001), Err(Rule::LateRead));
    }
}

#[test]
fn a_hot_key_is_read_in_five_loads_unless_there_has_just_been_a_fault() {
    let story = Story::new(STEADY);
    assert_eq!(story.long_read(READER, 9000..9150), Ok(None));
    assert_eq!(story.long_read(READER, 9000..9151), Err(Rule::SlowHotKey));
    assert_eq!(story.clone().answering(Answer::NoLoad).read(READER, 9000), Err(Rule::SlowHotKey));
    // Once it is no longer written, no write ends a wait for an abandoned lease.
    assert_eq!(story.answering(Answer::Absent).long_read(READER, END..END + 2000), Ok(None));

    let story = Story::new(STEADY);
    let cut_until = |end| story.clone().fault(FaultKind::Cut, Target::Links(7), 1000..end);
    assert_eq!(cut_until(5000).long_read(READER, 9000..9151), Ok(None));
    assert_eq!(cut_until(4999).long_read(READER, 9000..9151), Err(Rule::SlowHotKey));
}
