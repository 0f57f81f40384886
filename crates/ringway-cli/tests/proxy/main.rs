//! `ringway proxy`, between real clients and real servers.

mod clients;
mod differential;
mod ejection;
mod faults;
mod isolation;
mod learned_commands;
mod limits;
mod memcached;
mod memcached_cas;
mod memcached_stats;
mod memory;
mod node_errors;
mod operation;
mod own_connections;
mod redis_commands;
mod reload;
mod reshard;
mod scan_cursors;
mod script_kill;
mod security;
mod server_commands;
mod subscribers;
mod support;
mod twemproxy;
mod twemproxy_values;
