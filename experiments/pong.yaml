# Pong in about five minutes on two fast CPU cores.
extends: sprint2
env: {game: pong}
