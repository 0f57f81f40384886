//! Spread and load: what happens when clients disagree about which nodes are up.

/// For each view, whether it has each node. A view lacks at least one node if `missing` is above
/// 0, and never lacks them all.
pub fn draw(nodes: usize, views: usize, missing: f64, seed: u64) -> Vec<Vec<bool>> {
    let lacking =
        ((nodes as f64 * missing).round() as usize).max(usize::from(missing > 0.0)).min(nodes - 1);
    let mut rng = fastrand::Rng::with_seed(seed);
    let view = |_| {
        let mut has: Vec<bool> = (0..nodes).map(|node| node >= lacking).collect();
        rng.shuffle(&mut has);
        has
    };
    (0..views).map(view).collect()
}

#[derive(Debug, PartialEq, serde::Serialize)]
pub struct Disagreement {
    /// How many nodes a key reaches over all the views, on average.
    pub spread: f64,
    pub max_spread: usize,
    /// The highest ratio of the distinct keys that a node is sent to its fair share of them.
    pub load: f64,
}

impl Disagreement {
    /// `owners[view][key]` is a node's place in `targets`, which are all above 0.
    pub fn of(owners: &[Vec<u16>], targets: &[f64]) -> Self {
        let keys = owners[0].len();
        let (mut sent, mut last_key) = (vec![0; targets.len()], vec![None; targets.len()]);
        let mut max_spread = 0;
        for key in 0..keys {
            let nodes = owners.iter().map(|view| usize::from(view[key]));
            let reached = nodes.filter(|&node| last_key[node].replace(key) != Some(key));
            max_spread = max_spread.max(reached.map(|node| sent[node] += 1).count());
        }
        let loads =
            sent.iter().zip(targets).map(|(&sent, target)| f64::from(sent) / keys as f64 / target);
        Self {
            spread: f64::from(sent.iter().sum::<u32>()) / keys as f64,
            max_spread,
            load: loads.fold(0.0, f64::max),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hashes 0 to 5 under modulo, seen as [a, b, c], [a, b] and [b, c]. The keys reach ab, bc,
    /// abc, abc, ab and bc: 14 in all. Node b is sent all six, where its fair share is two.
    #[test]
    fn spread_and_load_match_a_case_worked_on_paper() {
        let owners = [vec![0, 1, 2, 0, 1, 2], vec![0, 1, 0, 1, 0, 1], vec![1, 2, 1, 2, 1, 2]];
        let expected = Disagreement { spread: 14.0 / 6.0, max_spread: 3, load: 3.0 };
        assert_eq!(Disagreement::of(&owners, &[1.0 / 3.0; 3]), expected);
    }

    #[test]
    fn a_view_lacks_some_nodes_but_never_all() {
        for (nodes, missing, kept) in
            [(10, 0.2, 8), (10, 0.0, 10), (10, 0.01, 9), (2, 0.99, 1), (1, 0.5, 1)]
        {
            assert!(
                draw(nodes, 5, missing, 1).iter().all(|view| view
                    .iter()
                    .filter(|has| **has)
                    .count()
                    == kept)
            );
        }
    }
}
