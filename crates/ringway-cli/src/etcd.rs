//! The flags that say how to reach etcd.

use std::path::PathBuf;

use ringway_backend::Tls;
use ringway_reshard::EtcdAccess;

use crate::failure::{Failure, Result};
use crate::input::read_text;
use crate::secrets;

#[derive(clap::Args)]
#[command(next_help_heading = "Several proxies, on etcd")]
pub struct EtcdFlags {
    /// The pool's record is in etcd, at these URLs, separated by commas
    #[arg(long, value_name = "URL", value_delimiter = ',', requires = "pool")]
    etcd: Vec<String>,
    /// The user to log in to etcd as
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// The file that holds that user's password
    #[arg(long, value_name = "FILE", requires = "etcd_user", conflicts_with = "etcd_password_env")]
    etcd_password_file: Option<PathBuf>,
    /// The environment variable that holds it
    #[arg(long, value_name = "NAME", requires = "etcd_user")]
    etcd_password_env: Option<String>,
    /// The authorities to trust, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca_file: Option<PathBuf>,
    /// The certificate chain to show etcd, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key_file"])]
    etcd_cert_file: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd_cert_file")]
    etcd_key_file: Option<PathBuf>,
}

impl EtcdFlags {
    pub fn read(&self) -> Result<Option<EtcdAccess>> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        let (file, variable) = (&self.etcd_password_file, &self.etcd_password_env);
        let password = secrets::read("--etcd-password", file.as_deref(), variable.as_deref())?;
        if self.etcd_user.is_some() && password.is_none() {
            return Err(Failure::BadInput(
                "--etcd-user needs a password; add --etcd-password-file or --etcd-password-env"
                    .into(),
            ));
        }
        let pem = |path: &Option<PathBuf>| {
            path.as_deref().map(|path| read_text(path).map(String::into_bytes)).transpose()
        };
        Ok(Some(EtcdAccess {
            endpoints: self.etcd.clone(),
            user_and_password: self.etcd_user.clone().zip(password),
            tls: Tls {
                roots: pem(&self.etcd_ca_file)?,
                certificate_and_key: pem(&self.etcd_cert_file)?.zip(pem(&self.etcd_key_file)?),
            },
        }))
    }
}
