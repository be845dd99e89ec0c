# The paper's Tables 5 and 7 for FitzHugh-Nagumo. It also has the keys of experiment=lorenz.
defaults: [lorenz, _self_]
system: fitzhugh_nagumo
event: max((x1 + x2) / 2) > 0.5
minutes: 2  # of training for each loss
out: results/fitzhugh_nagumo
published:  # TV, TV | E, KL, KL | E (Huang et al. 2025)
  Diffusion: [0.0277, 0.1192, 0.0260, 0.3011]
  FM: [0.0314, 0.2164, 0.0280, 0.3468]
  FDM: [0.0266, 0.1168, 0.0280, 0.2084]
