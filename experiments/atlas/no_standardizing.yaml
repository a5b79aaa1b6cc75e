# Only divides the frames by 255.
extends: screen
variants:
  no_standardizing: {preprocessors: [..., {replace: standardize_obs, with: scale_obs}]}
