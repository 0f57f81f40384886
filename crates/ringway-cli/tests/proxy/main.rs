//! `ringway proxy`, between real clients and real servers.

mod clients;
mod differential;
mod faults;
mod isolation;
mod limits;
mod memcached;
mod operation;
mod redis_commands;
mod reshard;
mod security;
mod support;
mod twemproxy;
mod twemproxy_values;
