"""The differential fuzzer: random pipelines under random schedules, against `tl.evaluate`."""
