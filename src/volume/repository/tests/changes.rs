//! Volumes that change between backups, and during them.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_replaced_during_the_copy_comes_back_as_one_of_its_versions() {
    let (from, drafts, to) = (TempDir::new().unwrap(), TempDir::new().unwrap(), TempDir::new().unwrap());
    let versions = ["old", "a longer, newer one"];
    let replace = |n: usize| {
        fs::write(drafts.path().join("next"), versions[n / 300 % 2]).unwrap();
        fs::rename(drafts.path().join("next"), from.path().join((n % 300).to_string())).unwrap();
    };
    (0..300).for_each(replace);
    let repository = repository(&Arc::default()).await;
    let saving = tokio::spawn({
        let (repository, folder) = (repository.clone(), from.path().to_owned());
        async move { try_save(&repository, &folder).await }
    });
    (300..).take_while(|_| !saving.is_finished()).for_each(replace);

    load(&repository, &saving.await.unwrap().unwrap().0, to.path(), Refuse).await.unwrap();
    for n in 0..300 {
        let content = fs::read_to_string(to.path().join(n.to_string())).unwrap();
        assert!(versions.contains(&content.as_str()), "{content:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_move_while_a_large_one_is_read_are_saved() {
    let repository = repository(&Arc::default()).await;
    // To a name that has been passed, to one that was not listed, and into a folder that has been left.
    for new_name in ["a", "z", "early/inside"] {
        let (from, progress) = (TempDir::new().unwrap(), Arc::<Progress>::default());
        let at = |path: &str| from.path().join(path);
        ["early", "orders"].iter().for_each(|folder| fs::create_dir(at(folder)).unwrap());
        fs::write(at("large"), noise(1 << 20).repeat(40)).unwrap();
        (0..500).for_each(|n| fs::write(at(&format!("orders/{n}")), n.to_string()).unwrap());
        let save = BackupOptions {
            copies_ahead: false,
            mount: Mount::Local(from.path().to_owned()),
            identity: new_name.to_owned(),
            tags: BTreeMap::new(),
        };
        let saving = tokio::spawn({
            let (repository, progress) = (repository.clone(), progress.clone());
            async move { repository.backup(save, progress, Box::pin(ready(Ok(())))).await }
        });
        while progress.bytes().0 == 0 && !saving.is_finished() {
            std::thread::yield_now();
        }
        fs::rename(at("orders"), at(new_name)).unwrap();
        let to = restored(&repository, &saving.await.unwrap().unwrap()).await;
        assert_eq!(progress.report().named, [""; 0]);
        let orders = [new_name, "orders"].iter().find_map(|name| fs::read_dir(to.path().join(name)).ok());
        assert_eq!(orders.map(Iterator::count), Some(500), "moved to {new_name}");
    }
}

/// A volume under random change. A file's first eight bytes are its number, which it keeps whatever its name.
struct Model {
    root: TempDir,
    drafts: TempDir,
    random: StdRng,
    folders: Vec<PathBuf>,
    files: Vec<(PathBuf, u64)>,
    /// Each content that a file has had since the backup began.
    versions: BTreeMap<u64, Vec<Vec<u8>>>,
    count: u64,
}

impl Model {
    fn new(seed: u64) -> Self {
        let (root, drafts) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let (folders, random) = (vec![root.path().to_owned()], StdRng::seed_from_u64(seed));
        let mut model = Self { root, drafts, random, folders, files: Vec::new(), versions: BTreeMap::new(), count: 0 };
        (0..60).for_each(|step| model.apply(if step < 8 { 0 } else { 1 }));
        model
    }

    fn new_path(&mut self) -> PathBuf {
        self.count += 1;
        let name = format!("{}{}", self.random.random_range('a'..='z'), self.count);
        self.folders.choose(&mut self.random).unwrap().join(name)
    }

    fn content(&mut self, number: u64, length: usize) -> Vec<u8> {
        let content =
            [&number.to_le_bytes()[..], &self.random.random::<u64>().to_le_bytes().repeat(length / 8 - 1)].concat();
        self.versions.entry(number).or_default().push(content.clone());
        content
    }

    fn rename(&mut self, old: &LocalPath, new: &LocalPath, flags: rustix::fs::RenameFlags) {
        if old == self.root.path() || new == self.root.path() || new.starts_with(old) || old.starts_with(new) {
            return;
        }
        rustix::fs::renameat_with(rustix::fs::CWD, old, rustix::fs::CWD, new, flags).unwrap();
        for path in self.folders.iter_mut().chain(self.files.iter_mut().map(|(path, _)| path)) {
            let moved = [(old, new), (new, old)]
                .into_iter()
                .find_map(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?)));
            *path = moved.map_or(path.clone(), |moved| moved.components().collect());
        }
    }

    fn change(&mut self) {
        let kind = self.random.random_range(0..13);
        self.apply(kind);
    }

    fn apply(&mut self, kind: u32) {
        use rustix::fs::RenameFlags;
        let (new, [one, other]) =
            (self.new_path(), [(); 2].map(|()| self.folders.choose(&mut self.random).unwrap().clone()));
        let (file, number) = self.files.choose(&mut self.random).cloned().unwrap_or_default();
        let length = *[16, 16, 800, 40_000].choose(&mut self.random).unwrap();
        match kind {
            0 => {
                fs::create_dir(&new).unwrap();
                self.folders.push(new);
            }
            // A new file, or a new version that takes the old one's name.
            1 | 2 => {
                let (path, number) = if kind == 1 { (new, self.count) } else { (file, number) };
                fs::write(self.drafts.path().join("draft"), self.content(number, length)).unwrap();
                fs::rename(self.drafts.path().join("draft"), &path).unwrap();
                self.files.extend((kind == 1).then_some((path, number)));
            }
            // In place, with the same size and modification time. Only a few bytes are written in one step.
            3 => {
                let (open, mut content) =
                    (fs::File::options().write(true).open(&file).unwrap(), fs::read(&file).unwrap());
                let modified = open.metadata().unwrap().modified().unwrap();
                content[8] = content[8].wrapping_add(1);
                open.write_all_at(&content[8..9], 8).unwrap();
                open.set_modified(modified).unwrap();
                self.versions.entry(number).or_default().push(content);
            }
            4 => self.rename(&file, &new, RenameFlags::empty()),
            5 => self.rename(&one, &new, RenameFlags::empty()),
            6 => self.rename(&one, &other, RenameFlags::EXCHANGE),
            7 => self.rename(&file, &self.files[0].0.clone(), RenameFlags::EXCHANGE),
            8 => {
                fs::hard_link(&file, &new).unwrap();
                self.files.push((new, number));
            }
            9 => symlink(file.file_name().unwrap(), new).unwrap(),
            10 => {
                fs::set_permissions(file, Permissions::from_mode(0o600 | self.random.random_range(0..0o100))).unwrap()
            }
            11 => rustix::fs::setxattr(
                [&file, &one][length % 3 % 2],
                "user.n",
                &self.count.to_le_bytes(),
                XattrFlags::empty(),
            )
            .unwrap(),
            _ if self.files.len() > 1 => {
                fs::remove_file(&file).unwrap();
                self.files.retain(|(path, _)| *path != file);
            }
            _ => {}
        }
    }

    fn forget_history(&mut self) {
        self.versions.clear();
        for (path, number) in &self.files {
            self.versions.entry(*number).or_default().push(fs::read(path).unwrap());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_changes_a_copy_holds_each_file_in_a_state_that_it_had() {
    copy_while_changing(12, |folder| Mount::Local(folder.to_owned())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_changes_a_helpers_copy_holds_each_file_in_a_state_that_it_had() {
    let shell = streamed::BusyBox::new();
    copy_while_changing(6, |folder| shell.mount(folder)).await;
}

async fn copy_while_changing(seeds: u64, mount: impl Fn(&LocalPath) -> Mount) {
    let (repository, mut whole) = (repository(&Arc::default()).await, 0);
    let is_local = matches!(mount("/".as_ref()), Mount::Local(_));
    let mut models: Vec<_> = (0..seeds).map(Model::new).collect();
    for _round in 0..3 {
        settle().await;
        for (seed, model) in models.iter_mut().enumerate() {
            (0..15).for_each(|_| model.change());
            let (snapshot, failed) =
                try_save_from(&repository, model.root.path(), mount(model.root.path())).await.unwrap();
            let [mut saved, mut real] = [restored(&repository, &snapshot).await.path(), model.root.path()].map(facts);
            saved.values_mut().chain(real.values_mut()).filter(|_| !is_local).for_each(|facts| facts.xattrs.clear());
            assert!(failed.is_empty() && saved == real, "seed {seed}: {failed:?}");

            model.forget_history();
            let before: Vec<_> = model.versions.keys().copied().collect();
            let saving = tokio::spawn({
                let (repository, folder, mount) =
                    (repository.clone(), model.root.path().to_owned(), mount(model.root.path()));
                async move { try_save_from(&repository, &folder, mount).await }
            });
            for _ in (0..400).take_while(|_| !saving.is_finished()) {
                model.change();
                // A helper is slower to start, and the changes must last until it reads.
                std::thread::sleep(std::time::Duration::from_micros(if is_local { 0 } else { 500 }));
            }
            let (snapshot, failed) = saving.await.unwrap().unwrap();
            if !failed.is_empty() {
                continue;
            }
            whole += 1;
            let mut saved = Vec::new();
            for (path, file) in facts(restored(&repository, &snapshot).await.path()) {
                if rustix::fs::FileType::from_raw_mode(file.mode).is_file() {
                    let number = u64::from_le_bytes(file.content[..8].try_into().unwrap());
                    assert!(model.versions[&number].contains(&file.content), "seed {seed}: {path:?} never held that");
                    saved.push(number);
                }
            }
            let lost = model.files.iter().find(|(_, number)| before.contains(number) && !saved.contains(number));
            assert_eq!(lost, None, "seed {seed}");
        }
    }
    assert!(whole > 0, "no copy of a changing volume ended without an error");
}
