//! Seeded simulations of the whole engine, against plain models.
//!
//! `routing` varies the applications under plain traffic. `pipeline` varies all that lies before
//! them: it takes each stage's `scenario` through faults, in a `run` at several paces.

mod application;
mod message;
mod pipeline;
mod routing;
mod run;
mod scenario;
