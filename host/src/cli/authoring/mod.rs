//! The commands of plugin authors: `new`, `build`, `test` and `dev`. They block, as the local fleet does.

pub mod build;
mod cluster;
pub mod dev;
mod expectation;
mod fixture;
pub mod new;
mod stage;
pub mod test;
mod tools;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Language {
    Rust,
    Go,
    Python,
}

impl Language {
    /// The file by which a project in this language is known.
    fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Go => "go.mod",
            Self::Python => "plugin.py",
        }
    }
}

/// A project's copy of the SDK, which is laid out as in Oarlock's own repository.
const SDK_FOLDER: &str = "oarlock-sdk";
