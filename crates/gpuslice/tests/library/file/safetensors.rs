use gpuslice::file::safetensors::{Checkpoint, Dtype, Saved, load, save};
use gpuslice::file::{Memory, perform_all};

use super::*;

#[test]
fn any_card_a_saved_tensor_loads_whole_and_in_boxes() {
    Cards::any().run(|| {
        let (folder, counting): (_, Vec<u8>) = (folder(), (0..24).collect());
        let (path, source) = (folder.path().join("model.safetensors"), on_card(&counting));
        let saved = |name: &str, dtype, shape: &[usize]| Saved {
            name: name.into(),
            dtype,
            shape: shape.into(),
            span: source.span(),
        };
        let tensors = vec![
            saved("box", Dtype::U8, &[2, 3, 4]),
            saved("wide", Dtype::F32, &[]),
            saved("packed", Dtype::F4, &[2, 3]),
        ];
        // SAFETY: the buffer outlives the call.
        unsafe { save(&path, tensors, None) }.unwrap();
        let reference = std::fs::read(&path).unwrap();
        assert_eq!(
            ::safetensors::SafeTensors::deserialize(&reference).unwrap().tensor("box").unwrap().data(),
            counting
        );

        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        let buffers = load(checkpoint.tensors(), &current(card()).unwrap(), DEFAULT).unwrap();
        assert_eq!(
            buffers.iter().map(|it| it.to_vec().unwrap()).collect::<Vec<_>>(),
            [&counting[..4], &counting, &counting[..3]]
        );
        let target = on_card(&[0; 8]);
        let requests = checkpoint.tensor("box").unwrap().requests(target.span(), &[0..2, 1..3, 1..3]).unwrap();
        // SAFETY: the buffer outlives the call.
        assert!(unsafe { perform_all(requests) }.iter().all(Result::is_ok));
        assert_eq!(target.to_vec().unwrap(), [5, 6, 9, 10, 17, 18, 21, 22]);
        refused(checkpoint.tensor("box").unwrap().requests(target.span(), &[0..2, 0..4]), "out of bounds");
        refused(checkpoint.tensor("packed").unwrap().requests(target.span(), &[1..2, 0..3]), "splits a byte");
    });
}
