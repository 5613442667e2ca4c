//! The named mutants of the built-in kernels: every `catalogue/*.toml`, merged.

use std::io;

use include_dir::{Dir, include_dir};

use crate::{InnerPath, Manifest, ManifestError};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/catalogue");

const WAIVERS: &str = "waivers.toml";

/// The built-in catalogue. Its paths are relative to the kernel source.
pub fn catalogue() -> Result<Manifest, ManifestError> {
    let read = |path: &InnerPath| Ok(FILES.get_file(path).ok_or(io::ErrorKind::NotFound)?.contents().to_vec());
    let mut parts: Vec<_> = FILES
        .files()
        .map(|file| (file.path().to_string_lossy().into_owned(), file.contents()))
        .filter(|(name, _)| name.ends_with(".toml") && name != WAIVERS)
        .collect();
    parts.sort();
    let mut manifest = Manifest::merge(&parts, &read)?;
    if let Some(waivers) = FILES.get_file(WAIVERS) {
        manifest.add_waivers(WAIVERS, waivers.contents())?;
    }
    Ok(manifest)
}
