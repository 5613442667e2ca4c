mod compare;
mod examples;
mod headroom;
mod json;
mod measurement;
mod merge;
mod score;
mod verdict;
