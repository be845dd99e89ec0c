# The paper's Tables 5 and 7 for the Lorenz system.
kind: trajectories
system: lorenz
event: mean(abs(rfft(x / 20))[1:]) < 0.6
losses: [fdm]  # any of diffusion, fm and fdm
minutes: 1  # of training for each loss
steps: null  # in place of minutes
path: ot
network: mlp  # unet, with path=ve, is the paper's kind of model
n: 32000  # trajectories to train on, to draw, and in each test set
event_samples: 32000
guided_samples: 1000  # drawn by the paper's guidance; 0 leaves that row out
seed: 0
out: results/lorenz  # the folder for the models, samples and figures
published:  # TV, TV | E, KL, KL | E (Huang et al. 2025)
  Diffusion: [0.0314, 0.1001, 0.0056, 0.2774]
  FM: [0.0348, 0.0972, 0.0081, 0.2560]
  FDM: [0.0306, 0.0914, 0.0049, 0.3045]
