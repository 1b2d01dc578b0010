//! The judge: a pure fold from a history to a [`Judgement`].

mod judgement;

pub use judgement::*;
