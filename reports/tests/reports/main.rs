mod examples;
mod folder;
mod formats;
mod page;
