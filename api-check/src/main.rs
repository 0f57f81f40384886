//! Takes two files of rustdoc's JSON, the released one first. Run it through `scripts/check-api`.

use std::collections::BTreeSet;
use std::error::Error;

fn items(path: String) -> Result<BTreeSet<String>, Box<dyn Error>> {
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    // To gain an automatic trait breaks nothing, and no program can name the marker of a derived `==`.
    let is_promised =
        |item: &String| !item.contains(" !core::") && !item.contains("StructuralPartialEq");
    Ok(api.items().map(ToString::to_string).filter(is_promised).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    let apis: Vec<_> = std::env::args().skip(1).map(items).collect::<Result<_, _>>()?;
    let [released, present] = &apis[..] else { return Err("give two files".into()) };
    match released.difference(present).inspect(|item| println!("gone or changed: {item}")).count() {
        0 => println!(
            "all {} released items stand, and {} are new",
            released.len(),
            present.len() - released.len()
        ),
        _ => return Err("this would break programs; keep the old item, and add another".into()),
    }
    Ok(())
}
