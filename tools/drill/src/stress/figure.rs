//! One measurement of a stress case, and what is required of it.

use crate::report::grouped;

pub(super) struct Figure {
    name: &'static str,
    value: usize,
    limit: Option<Limit>,
}

#[derive(Clone, Copy)]
enum Limit {
    AtMost(usize),
    AtLeast(usize),
}

impl Figure {
    pub(super) fn new(name: &'static str, value: usize) -> Self {
        Self { name, value, limit: None }
    }

    pub(super) fn at_most(self, limit: usize) -> Self {
        Self { limit: Some(Limit::AtMost(limit)), ..self }
    }

    pub(super) fn at_least(self, limit: usize) -> Self {
        Self { limit: Some(Limit::AtLeast(limit)), ..self }
    }

    pub(super) fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn value(&self) -> usize {
        self.value
    }

    /// `None` if nothing is required.
    pub(super) fn holds(&self) -> Option<bool> {
        self.limit.map(|limit| match limit {
            Limit::AtMost(most) => self.value <= most,
            Limit::AtLeast(least) => self.value >= least,
        })
    }

    pub(super) fn requirement(&self) -> String {
        match self.limit {
            None => String::new(),
            Some(Limit::AtMost(0)) => "none".to_owned(),
            Some(Limit::AtMost(most)) => format!("at most {}", grouped(most)),
            Some(Limit::AtLeast(least)) => format!("at least {}", grouped(least)),
        }
    }
}
