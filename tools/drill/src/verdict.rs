//! The claims that the drill checks against its figures.

use crate::figures::Figures;
use crate::plan::{Defence, INSTANCES, LOAD_RATE, POOL_SIZE, Scenario};
use crate::report::grouped;
use crate::trial::Trial;

const LEAST_CUT: usize = 500;
const MOST_AT_ONCE: usize = INSTANCES * POOL_SIZE;
/// A second's worth of `load_rate`, its burst of a tenth, and the loads that got their permit
/// just before that second began.
const MOST_IN_A_SECOND: usize = INSTANCES * LOAD_RATE as usize * 11 / 10 + MOST_AT_ONCE;

pub(crate) struct Verdict {
    pub(crate) holds: bool,
    pub(crate) finding: String,
}

/// Judges each claim whose trials were run.
pub(crate) fn judge(trials: &[Trial]) -> Vec<Verdict> {
    let baseline = (Scenario::RandomIds, Defence::CacheAside);
    let baseline = trials.iter().find(|trial| (trial.scenario, trial.defence) == baseline);
    let judge = |trial: &Trial| match (trial.scenario, trial.defence) {
        (Scenario::RandomIds, Defence::Filter) => Some(cut(&baseline?.figures, &trial.figures)),
        (Scenario::HotKey, Defence::LogicalExpiry | Defence::Renewal) => Some(one_load(trial)),
        (_, Defence::Guard) => Some(inside_guard(trial)),
        _ => None,
    };
    trials.iter().filter_map(judge).collect()
}

fn cut(plain: &Figures, defended: &Figures) -> Verdict {
    let cut = plain.queries() / defended.queries().max(1);
    Verdict {
        holds: cut >= LEAST_CUT && defended.errors == 0,
        finding: format!(
            "under random ids, the full defences cut queries {}-fold (at least {LEAST_CUT}), \
             with {} errors (none)",
            grouped(cut),
            grouped(defended.errors),
        ),
    }
}

fn one_load(Trial { defence, figures, .. }: &Trial) -> Verdict {
    let waited = figures.waited + figures.errors;
    Verdict {
        holds: figures.queries() == 1 && waited == 0,
        finding: format!(
            "with {}, the hot key's expiry costs {} load (one) and {} waiting readers (none)",
            defence.label(),
            grouped(figures.queries()),
            grouped(waited),
        ),
    }
}

fn inside_guard(Trial { scenario, figures, .. }: &Trial) -> Verdict {
    Verdict {
        holds: figures.most_at_once <= MOST_AT_ONCE && figures.peak_rate() <= MOST_IN_A_SECOND,
        finding: format!(
            "when {}, the guard lets through {} queries at once (at most {MOST_AT_ONCE}) \
             and {} in a second (at most {})",
            scenario.title(),
            grouped(figures.most_at_once),
            grouped(figures.peak_rate()),
            grouped(MOST_IN_A_SECOND),
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn queries(count: usize) -> Figures {
        Figures { query_times: vec![Duration::ZERO; count], ..Figures::default() }
    }

    fn holds(scenario: Scenario, defence: Defence, figures: Figures) -> bool {
        judge(&[Trial { scenario, defence, figures }])[0].holds
    }

    #[test]
    fn the_cut_must_be_500_fold_and_not_come_from_refusals() {
        assert!(cut(&queries(5_000), &queries(10)).holds);
        assert!(!cut(&queries(4_999), &queries(10)).holds);
        assert!(!cut(&queries(5_000), &Figures { errors: 1, ..queries(10) }).holds);
    }

    #[test]
    fn a_hot_key_must_be_loaded_exactly_once_while_nobody_waits() {
        let holds = |figures| holds(Scenario::HotKey, Defence::Renewal, figures);
        assert!(holds(queries(1)));
        assert!(!holds(queries(0)));
        assert!(!holds(queries(2)));
        assert!(!holds(Figures { waited: 1, ..queries(1) }));
        assert!(!holds(Figures { errors: 1, ..queries(1) }));
    }

    #[test]
    fn the_guard_must_keep_both_of_its_limits() {
        let holds = |figures| holds(Scenario::Killed, Defence::Guard, figures);
        assert!(holds(Figures { most_at_once: 16, ..queries(2_216) }));
        assert!(!holds(Figures { most_at_once: 17, ..queries(2_216) }));
        assert!(!holds(Figures { most_at_once: 16, ..queries(2_217) }));
    }
}
