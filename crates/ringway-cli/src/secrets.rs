//! Passwords and tokens, from a file or the environment. None is ever taken as an argument.

use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};
use crate::input::read_text;

#[derive(clap::Args)]
pub struct TokenFlags {
    /// The file that holds the admin port's token
    #[arg(long, value_name = "FILE", conflicts_with = "admin_token_env")]
    admin_token_file: Option<PathBuf>,
    /// The environment variable that holds it
    #[arg(long, value_name = "NAME")]
    admin_token_env: Option<String>,
}

impl TokenFlags {
    pub fn read(&self) -> Result<Option<String>> {
        let token = read(
            "--admin-token",
            self.admin_token_file.as_deref(),
            self.admin_token_env.as_deref(),
        )?;
        // HTTP drops the spaces around a header's value.
        Ok(token.map(|token| token.trim().to_owned()))
    }
}

/// `flag` is what the two flags start with. No message repeats their values, in case the secret
/// itself was given there.
pub fn read(flag: &str, file: Option<&Path>, variable: Option<&str>) -> Result<Option<String>> {
    let (secret, place) = match (file, variable) {
        (Some(file), _) => (read_text(file).ok(), format!("the file that {flag}-file names")),
        (_, Some(name)) => {
            (std::env::var(name).ok(), format!("the variable that {flag}-env names"))
        }
        _ => return Ok(None),
    };
    let fault = match secret.as_deref().map(|secret| secret.trim_matches(['\r', '\n'])) {
        None => "is missing, or cannot be read as text",
        Some(secret) if secret.trim().is_empty() => "is empty",
        Some(secret) if secret.contains(['\r', '\n']) => "has several lines",
        Some(secret) => return Ok(Some(secret.to_owned())),
    };
    Err(Failure::BadInput(format!("{place} {fault}; it must hold only the secret, on one line")))
}
