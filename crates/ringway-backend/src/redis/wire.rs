//! Connects through the `redis` crate, and sends it pipelines.

use redis::{
    ConnectionAddr, FromRedisValue, IntoConnectionInfo, RedisConnectionInfo, RedisError, Value,
};

use crate::access::{Access, Endpoint};
use crate::{Error, Result};

pub(super) struct Wire(redis::Connection);

/// Commands, encoded as they are added.
#[derive(Default)]
pub(super) struct Pipeline {
    bytes: Vec<u8>,
    commands: usize,
}

impl Pipeline {
    pub(super) fn push(&mut self, words: &[&[u8]]) {
        self.push_header(b'*', words.len());
        for word in words {
            self.push_header(b'$', word.len());
            self.bytes.extend_from_slice(word);
            self.bytes.extend_from_slice(b"\r\n");
        }
        self.commands += 1;
    }

    fn push_header(&mut self, kind: u8, count: usize) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}

impl Wire {
    pub(super) fn connect(address: &str, access: &Access) -> Result<Self> {
        let address = match (Endpoint::parse(address, access.protocol.default_port())?, &access.tls)
        {
            (Endpoint::Tcp(host, port), None) => ConnectionAddr::Tcp(host.to_owned(), port),
            (Endpoint::Tcp(host, port), Some(_)) => ConnectionAddr::TcpTls {
                host: host.to_owned(),
                port,
                insecure: false,
                tls_params: None,
            },
            (Endpoint::Socket(path), None) => ConnectionAddr::Unix(path.into()),
            (Endpoint::Socket(_), Some(_)) => {
                return Err(Error::Invalid("is a Unix socket, which has no TLS".to_owned()));
            }
        };
        // The greeting is sent here and not by the crate, so that its refusals can be told apart.
        let info = address
            .into_connection_info()?
            .set_redis_settings(RedisConnectionInfo::default().set_skip_set_lib_name());
        let info = info.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        let client = match access.tls.clone() {
            Some(tls) => {
                // This fails only if the program has chosen a provider already.
                #[allow(
                    deprecated,
                    reason = "the other provider needs more than a C compiler to build"
                )]
                rustls::crypto::ring::default_provider().install_default().ok();
                let client_tls = tls.certificate_and_key.map(|(client_cert, client_key)| {
                    redis::ClientTlsConfig { client_cert, client_key }
                });
                redis::Client::build_with_tls(
                    info,
                    redis::TlsCertificates { client_tls, root_cert: tls.roots },
                )
                .map_err(|_| {
                    Error::Invalid(
                        "cannot be reached, because a TLS file is not valid PEM".to_owned(),
                    )
                })?
            }
            None => redis::Client::open(info)?,
        };
        let connection = client.get_connection_with_timeout(access.timeout)?;
        connection.set_read_timeout(Some(access.timeout))?;
        connection.set_write_timeout(Some(access.timeout))?;
        Ok(Self(connection))
    }

    /// Returns every reply, errors among them.
    pub(super) fn send(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        if pipeline.commands > 0 {
            self.0.send_packed_command(&pipeline.bytes)?;
        }
        (0..pipeline.commands).map(|_| Ok(self.0.recv_response()?)).collect()
    }

    /// The next message that comes unasked.
    pub(super) fn receive(&mut self) -> Result<Value> {
        Ok(self.0.recv_response()?)
    }

    /// Sends `command` followed by each key, and converts the replies.
    pub(super) fn for_each_key<T: FromRedisValue>(
        &mut self,
        command: &[&[u8]],
        keys: &[&[u8]],
    ) -> Result<Vec<T>> {
        let mut pipeline = Pipeline::default();
        let mut words = [command, &[b""]].concat();
        for key in keys {
            words[command.len()] = key;
            pipeline.push(&words);
        }
        // In a cluster, a key of a slot in mid-move is redirected; it then counts for nothing.
        let is_redirected = |reply: &Value| matches!(error_code(reply), Some("MOVED" | "ASK"));
        let replies = self.send(&pipeline)?.into_iter();
        replies
            .map(|reply| convert(if is_redirected(&reply) { Value::Int(0) } else { reply }))
            .collect()
    }

    /// Returns the reply, even an error.
    pub(super) fn reply_to(&mut self, words: &[&[u8]]) -> Result<Value> {
        let mut pipeline = Pipeline::default();
        pipeline.push(words);
        Ok(self.send(&pipeline)?.remove(0))
    }

    pub(super) fn call<T: FromRedisValue>(&mut self, words: &[&[u8]]) -> Result<T> {
        convert(self.reply_to(words)?)
    }
}

pub(super) fn convert<T: FromRedisValue>(reply: Value) -> Result<T> {
    if let Value::ServerError(error) = &reply {
        let (code, details) = (error.code(), error.details().unwrap_or_default());
        let cure = match code {
            "NOAUTH" => "; name the password in `password_env` or `password_file`",
            "OOM" => "; it has too little room, so raise its maxmemory",
            "READONLY" => "; give the address of its master",
            _ => "",
        };
        return Err(Error::Refused(format!(
            "answered {code} {}{cure}",
            details.trim_end_matches('.')
        )));
    }
    // The crate's own message would quote the reply, which may be a user's value.
    T::from_redis_value(reply)
        .map_err(|_| Error::Refused("gave a reply of an unexpected kind; is it Redis?".to_owned()))
}

/// The first word of an error reply.
pub(super) fn error_code(reply: &Value) -> Option<&str> {
    if let Value::ServerError(error) = reply { Some(error.code()) } else { None }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        if error.is_timeout() {
            Self::TimedOut
        } else if error.is_io_error() {
            Self::Closed(error.to_string())
        } else {
            Self::Refused(format!(
                "does not answer as Redis does ({}); check `protocol` and `tls`",
                error.category()
            ))
        }
    }
}
