//! Picks a scheme from the measured figures.

use ringway::{Placement, Scheme};

use super::entrants::Pool;
use super::measure::Bench;
use super::report::{Figures, Row};
use crate::output::percent;

/// A peak-to-mean within this factor of the best counts as equally good.
const BALANCE_TOLERANCE: f64 = 1.05;
/// So does a lookup within this factor of the fastest, since timings are noisy.
const SPEED_TOLERANCE: f64 = 1.5;

#[derive(serde::Serialize)]
pub struct Recommendation {
    pub scheme: &'static str,
    pub reason: String,
    /// What changing from the user's present placement would move.
    pub switch_share: Option<f64>,
}

pub fn from(rows: &[Row], pool: &Pool, bench: &Bench) -> Option<Recommendation> {
    let (scheme, figures) = pick(rows)?;
    let mut reason = format!(
        "It moves {} of the keys between untouched nodes, and no scheme moves fewer. Of the \
         schemes that match that, it is among the best balanced (peak-to-mean {:.3}) and then \
         among the fastest ({:.1} ns a lookup).",
        percent(figures.untouched_share()),
        figures.balance.peak_to_mean,
        figures.lookup_ns
    );
    if scheme == Scheme::REDIS_CLUSTER {
        reason +=
            " Its slots depend on the history of changes, so all clients must share one file.";
    }
    let own = pool.own.as_ref().filter(|own| own.scheme() != scheme);
    let switch_share = own.and_then(|own| {
        let new = Placement::new(&pool.under(scheme).build().ok()?).ok()?;
        Some(bench.plan(&Placement::new(own).ok()?, &new).moved_share())
    });
    if let Some((own, share)) = own.zip(switch_share) {
        reason += &format!(
            " Changing from {} would move {} of the keys, once.",
            own.scheme(),
            percent(share)
        );
    }
    Some(Recommendation { scheme: scheme.name(), reason, switch_share })
}

fn pick(rows: &[Row]) -> Option<(Scheme, &Figures)> {
    let mut field: Vec<_> =
        rows.iter().filter_map(|row| Some((row.id, row.figures.as_ref()?))).collect();
    let least = |field: &[(Scheme, &Figures)], figure: fn(&Figures) -> f64| {
        field.iter().map(|(_, figures)| figure(figures)).fold(f64::INFINITY, f64::min)
    };
    let least_stray = least(&field, Figures::untouched_share);
    field.retain(|(_, figures)| figures.untouched_share() <= least_stray);
    let best_peak = least(&field, |figures| figures.balance.peak_to_mean);
    field.retain(|(_, figures)| figures.balance.peak_to_mean <= best_peak * BALANCE_TOLERANCE);
    let fastest = least(&field, |figures| figures.lookup_ns);
    field.retain(|(_, figures)| figures.lookup_ns <= fastest * SPEED_TOLERANCE);
    // Among equals, a scheme that needs no shared slot map is the easier to run.
    let cost = |(scheme, figures): &(Scheme, &Figures)| {
        (*scheme == Scheme::REDIS_CLUSTER, figures.balance.peak_to_mean.to_bits())
    };
    field.into_iter().min_by_key(cost)
}

#[cfg(test)]
mod tests {
    use super::super::report::Movement;
    use super::super::views::Disagreement;
    use super::*;
    use crate::figures::Balance;

    fn row(scheme: Scheme, untouched_share: f64, peak_to_mean: f64, lookup_ns: f64) -> Row {
        Row::new(
            scheme,
            Ok(Figures {
                balance: Balance { peak_to_mean, sigma_over_mu: 0.0 },
                add: Movement {
                    moved_share: 0.1,
                    minimum_share: 0.1,
                    untouched_share,
                    exact: true,
                },
                remove: None,
                disagreement: Disagreement { spread: 1.0, max_spread: 1, load: 1.0 },
                lookup_ns,
                build_ms: 0.0,
                memory_bytes: 0,
            }),
        )
    }

    #[test]
    fn the_pick_follows_the_figures() {
        let picked = |table_peak, rendezvous_ns| {
            let rows = [
                row(Scheme::MODULO, 0.8, 1.0, 4.0),
                row(Scheme::RING, 0.0, 1.1, 6.0),
                row(Scheme::TABLE, 0.0, table_peak, 7.0),
                row(Scheme::REDIS_CLUSTER, 0.0, 1.0, 10.0),
                row(Scheme::RENDEZVOUS, 0.0, 1.0, rendezvous_ns),
            ];
            pick(&rows).unwrap().0
        };
        assert_eq!(picked(1.03, 100.0), Scheme::TABLE);
        assert_eq!(picked(1.03, 9.0), Scheme::RENDEZVOUS);
        assert_eq!(picked(1.15, 1000.0), Scheme::REDIS_CLUSTER);
    }
}
