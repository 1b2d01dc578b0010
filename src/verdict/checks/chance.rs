//! The arithmetic of coincidences.

/// A surprise past this fails a run: chance gives it once in 100,000.
pub const CERTAIN: f64 = 11.5;

/// How surprising it is, in nats, that `hits` or more of `tries` come about when each has the mean
/// chance `chance`. It is Chernoff's bound, so it errs toward no surprise.
pub fn surprise(hits: usize, tries: usize, chance: f64) -> f64 {
    let share = hits as f64 / tries.max(1) as f64;
    let term = |seen: f64, due: f64| {
        if seen > 0.0 {
            seen * (seen / due).ln()
        } else {
            0.0
        }
    };
    if share <= chance {
        return 0.0;
    }
    tries as f64 * (term(share, chance) + term(1.0 - share, 1.0 - chance))
}
