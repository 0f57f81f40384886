//! The `ringway` binary, run as users run it.

mod advise;
mod compare;
mod docs;
mod groups;
mod haproxy;
mod html;
mod identify;
mod import;
mod input;
mod live;
mod locate;
mod plan;
mod promises;
mod schemes;
mod servers;
mod show;
mod support;
mod tutorial;
mod write;
