# Only divides the frames by 255.
extends: confirm
compare: {max_seeds: 1}
variants:
  no_standardizing: {preprocessors: [..., {replace: standardize_obs, with: scale_obs}]}
