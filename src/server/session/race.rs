//! The rules of the game. Speed grows with the throttle and fuel burns with its square, so the car that gets
//! furthest is the one that runs dry exactly at the finish.

use std::time::Duration;

/// At full throttle, in metres a second.
const TOP_SPEED: f64 = 90.0;

/// The share of a race that a tank lasts at full throttle. The best steady throttle is its square root, 80%.
const TANK: f64 = 0.64;

#[derive(Clone)]
struct Car {
    metres: f64,
    /// In seconds at full throttle.
    fuel: f64,
}

pub(super) struct Race {
    cars: Vec<Car>,
    elapsed: Duration,
}

impl Race {
    pub fn new(seats: u16, length: Duration) -> Self {
        let car = Car {
            metres: 0.0,
            fuel: TANK * length.as_secs_f64(),
        };
        Self {
            cars: vec![car; seats.into()],
            elapsed: Duration::ZERO,
        }
    }

    /// Moves the race on to `elapsed`, with each seat's throttle. One above 100 counts as 100.
    pub fn advance(&mut self, elapsed: Duration, throttles: impl IntoIterator<Item = u8>) {
        let seconds = elapsed.saturating_sub(self.elapsed).as_secs_f64();
        self.elapsed = self.elapsed.max(elapsed);
        for (car, throttle) in self.cars.iter_mut().zip(throttles) {
            if throttle > 0 {
                let throttle = f64::from(throttle.min(100)) / 100.0;
                let burn = throttle * throttle;
                let driven = seconds.min(car.fuel / burn);
                car.fuel = (car.fuel - driven * burn).max(0.0);
                car.metres += driven * throttle * TOP_SPEED;
            }
        }
    }

    /// In metres, by seat.
    pub fn positions(&self) -> Vec<u32> {
        let metres = self.cars.iter().map(|car| car.metres.round() as u32);
        metres.collect()
    }

    /// The seat that is furthest ahead. A tie goes to the lowest seat.
    pub fn leader(&self) -> u16 {
        let seats = (0..).zip(&self.cars);
        let leader = seats.min_by(|(_, a), (_, b)| b.metres.total_cmp(&a.metres));
        leader.map_or(0, |(seat, _)| seat)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raced(ticks: u32, throttles: [u8; 4]) -> Race {
        let length = Duration::from_secs(10);
        let mut race = Race::new(4, length);
        for tick in 1..=ticks {
            race.advance(length * tick / ticks, throttles);
        }
        race
    }

    #[test]
    fn pacing_beats_both_flat_out_and_caution_at_any_tick_rate() {
        for ticks in [1, 7, 600] {
            let race = raced(ticks, [100, 50, 80, 0]);
            assert_eq!(race.positions(), [576, 450, 720, 0]);
            assert_eq!(race.leader(), 2);
        }
    }

    #[test]
    fn a_client_cannot_ask_for_more_than_full_throttle() {
        let race = raced(10, [0, 100, 255, 101]);
        assert_eq!(race.positions(), [0, 576, 576, 576]);
        assert_eq!(race.leader(), 1);
    }
}
