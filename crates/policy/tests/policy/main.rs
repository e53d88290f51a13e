//! What the policy crate promises, tested through its public API.

#![cfg(test)]

mod commands;
mod export;
mod fixture;
mod hostile_shell;
mod loading;
mod properties;
mod proposals;
mod requests;
mod schema;
