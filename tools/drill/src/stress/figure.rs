//! One measurement of a stress case, and what is required of it.

use crate::report::grouped;

pub(super) struct Figure {
    name: &'static str,
    value: usize,
    limit: Option<usize>,
}

impl Figure {
    pub(super) fn new(name: &'static str, value: usize) -> Self {
        Self { name, value, limit: None }
    }

    pub(super) fn at_most(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    pub(super) fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn value(&self) -> usize {
        self.value
    }

    /// `None` if nothing is required.
    pub(super) fn holds(&self) -> Option<bool> {
        self.limit.map(|most| self.value <= most)
    }

    pub(super) fn requirement(&self) -> String {
        match self.limit {
            None => String::new(),
            Some(0) => "none".to_owned(),
            Some(most) => format!("at most {}", grouped(most)),
        }
    }
}
