//! Disjoint sets of small numbers.

#[derive(Default)]
pub(crate) struct Sets {
    parents: Vec<usize>,
}

impl Sets {
    /// Returns the next number, which is in a set of its own.
    pub(crate) fn add(&mut self) -> usize {
        self.parents.push(self.parents.len());
        self.parents.len() - 1
    }

    /// Returns the least member of the set.
    pub(crate) fn find(&mut self, mut member: usize) -> usize {
        while self.parents[member] != member {
            self.parents[member] = self.parents[self.parents[member]];
            member = self.parents[member];
        }
        member
    }

    /// The same for every number.
    pub(crate) fn find_all(&mut self) -> Vec<usize> {
        (0..self.parents.len()).map(|member| self.find(member)).collect()
    }

    pub(crate) fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.parents[a.max(b)] = a.min(b);
    }
}
