//! `ringway proxy`, between real clients and real servers.

mod clients;
mod differential;
mod ejection;
mod faults;
mod isolation;
mod limits;
mod memcached;
mod memcached_cas;
mod memcached_stats;
mod memory;
mod node_errors;
mod operation;
mod redis_commands;
mod reload;
mod reshard;
mod scan_cursors;
mod script_kill;
mod security;
mod support;
mod twemproxy;
mod twemproxy_values;
