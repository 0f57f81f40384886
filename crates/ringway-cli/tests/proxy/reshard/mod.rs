//! `ringway reshard`, on real servers, proxies and etcd.

mod applications;
mod barrier;
mod big_keys;
mod cases;
mod command;
mod databases;
mod destinations;
mod faults;
mod groups;
mod guest;
mod lost_servers;
mod many_proxies;
mod moves;
mod oracle;
mod own_connections;
mod parting;
mod real_servers;
mod records;
mod sampling;
mod stress;
mod support;
mod upgrade;
