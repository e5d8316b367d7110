//! Follows README.md and docs/ as a newcomer would. docs/development.md says how to write for it.

mod install;
mod markdown;
mod network;
mod pages;
mod terminal;
mod unrun;
