//! The SDK's rules, against scripted stars on a paused clock.

mod calls;
mod fake;
mod parallel;
mod producer;
mod subscription;
