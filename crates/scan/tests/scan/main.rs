//! What the scanner promises, tested through its public API.

#![cfg(test)]

mod archives;
mod clamd;
mod fixture;
mod secrets;
mod types;
