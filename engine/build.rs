fn main() {
    // `include_dir!` does not notice a new kernel file by itself.
    println!("cargo::rerun-if-changed=kernels");
}
