import numpy as np

from stream_explainer.evaluation.window_samples import StratifiedSampler, WindowSample


def test_sample_is_bounded_uniform_and_retains_rare_strata():
    values = np.zeros((1, 100), np.float32)
    sampler = StratifiedSampler(max_bytes=100 * values.nbytes)
    for start_us in range(5000):
        predicted_label = "leak" if start_us in (7, 4321) else "healthy"
        sample = WindowSample(values, "healthy", predicted_label, start_us=start_us)
        sampler.sample_window("healthy", predicted_label, lambda sample=sample: sample)
    samples = sampler.list_samples()
    assert len(samples) == 52
    assert sorted(sample.start_us for sample in samples if sample.is_misclassified) == [7, 4321]
    assert 1800 < np.mean([sample.start_us for sample in samples]) < 3200
