"""What the control plane would do: a `World` goes in, and a `Plan` with its reasons comes out."""
