"""The virtual cell's camera."""

import numpy as np

from twincell.envs.devices import Frame
from twincell.envs.geometry import Array
from twincell.envs.render.renderer import Renderer
from twincell.envs.sim.camera import SimCamera

_UNSEEN = 1e-6  # m, or rad: a change far below a pixel


class StreamingCamera(SimCamera):
    """Repeats its last frame while nothing changes, since drawing 30 a second is most of a virtual cell's work."""

    _last: tuple[Renderer, Array, Frame] | None = None

    def capture(self) -> Frame:
        renderer, base_from_camera = self._view()
        scene = np.concatenate([base_from_camera, renderer.poses, renderer.tints], axis=None)
        if not (self._last and self._last[0] is renderer and np.abs(scene - self._last[1]).max() < _UNSEEN):
            self._last = renderer, scene, super().capture()
        return self._last[2]
