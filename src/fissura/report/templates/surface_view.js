// The 3D view of each reconstruction, drawn with three.js.

/**
 * @typedef {object} SurfaceModel What `surface_view.py` writes. Float32 arrays are in Base64.
 * @property {number[]} up
 * @property {number[]} viewDirection
 * @property {Array<{u: number[], v: number[], positions: string, isSeen: string, textureUrl: string}>} elevations
 * @property {Array<{text: string, anchor: string, color: string, lines: string[], photoName: string,
 *   photoUrl?: string, closeUpUrl?: string, marker?: number[], focus: number[],
 *   viewDirection?: number[]}>} cracks
 */
for (const section of document.querySelectorAll("section.surface")) {
  const MAX_CLICK_MOVEMENT_PX = 4;
  const PICK_RADIUS_PX = 10;
  const { THREE } = /** @type {any} */ (window);
  /** @type {SurfaceModel} */
  const model = JSON.parse(section.querySelector("script").textContent);
  const canvas = section.querySelector("canvas");
  const select = section.querySelector("select");
  const [link, photo] = section.querySelectorAll("a");
  const [image, closeUp] = section.querySelectorAll("img");
  const ring = section.querySelector("i");
  const decodeFloats = (/** @type {string} */ text) =>
    new Float32Array(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  const createGeometry = (/** @type {Float32Array} */ positions) =>
    new THREE.BufferGeometry().setAttribute("position", new THREE.BufferAttribute(positions, 3));
  const scene = new THREE.Scene();
  const camera = new THREE.PerspectiveCamera(35);
  const surfaces = new THREE.Group();
  const lines = new THREE.Group();
  /** @type {any} */
  let renderer = null;

  const renderScene = () => {
    if (!renderer) return;
    renderer.setSize(canvas.clientWidth, canvas.clientHeight, false);
    camera.aspect = canvas.clientWidth / canvas.clientHeight;
    camera.updateProjectionMatrix();
    renderer.render(scene, camera);
  };

  const showCrack = (/** @type {number} */ index) => {
    const crack = model.cracks[index];
    if (!crack) return;
    select.value = String(index);
    link.href = crack.anchor;
    link.textContent = [crack.text, crack.photoName].filter(Boolean).join("; best photo: ");
    // The close-up stays if the original has moved, or the browser cannot decode it.
    photo.hidden = true;
    closeUp.hidden = !crack.closeUpUrl;
    if (crack.closeUpUrl) closeUp.src = crack.closeUpUrl;
    image.onload = null;
    if (crack.photoUrl && crack.marker) {
      image.onload = () => {
        photo.hidden = false;
        closeUp.hidden = true;
      };
      image.src = photo.href = crack.photoUrl;
      [ring.style.left, ring.style.top] = crack.marker.map((fraction) => `${100 * fraction}%`);
    }
    for (const line of lines.children) {
      line.material.color.set(line.userData.index === index ? "white" : line.userData.color);
    }
    renderScene();
  };

  const bounds = new THREE.Box3();
  for (const { u, v, positions, isSeen, textureUrl } of model.elevations) {
    const vertices = decodeFloats(positions);
    const indices = [];
    for (let node = 0; node < isSeen.length - u.length - 1; node++) {
      const [a, b, c, d] = [node, node + u.length, node + u.length + 1, node + 1];
      if (d % u.length && [a, b, c, d].every((corner) => isSeen[corner] === "1")) {
        indices.push(a, b, c, a, c, d);
        bounds.expandByPoint(new THREE.Vector3().fromArray(vertices, 3 * node));
      }
    }
    const uv = new THREE.Float32BufferAttribute(
      v.flatMap((y) => u.flatMap((x) => [x, y])),
      2,
    );
    const material = new THREE.MeshBasicMaterial({
      map: new THREE.TextureLoader().load(textureUrl, renderScene),
      side: THREE.DoubleSide,
    });
    const geometry = createGeometry(vertices).setAttribute("uv", uv).setIndex(indices);
    surfaces.add(new THREE.Mesh(geometry, material));
  }
  const sphere = bounds.getBoundingSphere(new THREE.Sphere());
  model.cracks.forEach(({ color, lines: polylines }, index) => {
    const material = new THREE.MeshBasicMaterial({ color });
    for (const values of polylines.map(decodeFloats)) {
      const points = Array.from({ length: values.length / 3 }, (_, row) =>
        new THREE.Vector3().fromArray(values, 3 * row),
      );
      // WebGL draws lines one pixel wide, so a crack is a tube.
      const curve = new THREE.CatmullRomCurve3(points);
      const tube = new THREE.TubeGeometry(curve, points.length, sphere.radius / 250, 5);
      lines.add(Object.assign(new THREE.Mesh(tube, material), { userData: { index, color } }));
    }
  });
  scene.add(surfaces, lines);
  scene.background = new THREE.Color("#20242b");

  camera.up.fromArray(model.up);
  const direction = new THREE.Vector3().fromArray(model.viewDirection);
  camera.position.copy(sphere.center).addScaledVector(direction, -3.4 * sphere.radius);
  [camera.near, camera.far] = [sphere.radius / 200, sphere.radius * 50];
  const controls = new THREE.OrbitControls(camera, canvas);
  controls.target.copy(sphere.center);
  controls.update();
  controls.addEventListener("change", renderScene);

  // A crack from the list may be on the far side, so the view turns to that of its best photo.
  select.addEventListener("change", () => {
    if (!select.value) return;
    const { focus, viewDirection } = model.cracks[Number(select.value)];
    const distance = camera.position.distanceTo(controls.target);
    if (viewDirection) direction.fromArray(viewDirection);
    controls.target.fromArray(focus);
    camera.position.copy(controls.target).addScaledVector(direction, -distance);
    controls.update();
    showCrack(Number(select.value));
  });

  /** @type {PointerEvent} */
  let pressEvent = null;
  canvas.addEventListener("pointerdown", (event) => {
    pressEvent = event;
  });
  canvas.addEventListener("click", (event) => {
    if (Math.hypot(event.x - pressEvent.x, event.y - pressEvent.y) > MAX_CLICK_MOVEMENT_PX) return;
    const raycaster = new THREE.Raycaster();
    // Rays spiral outward from the pointer, since a tube is only a few pixels wide.
    for (let step = 0; step < 4 * PICK_RADIUS_PX; step++) {
      const x = (event.offsetX + (step / 4) * Math.cos(2.4 * step)) / canvas.clientWidth;
      const y = (event.offsetY + (step / 4) * Math.sin(2.4 * step)) / canvas.clientHeight;
      raycaster.setFromCamera({ x: 2 * x - 1, y: 1 - 2 * y }, camera);
      const index = raycaster.intersectObjects([surfaces, lines])[0]?.object.userData.index;
      if (index !== undefined) return showCrack(index);
    }
  });

  try {
    renderer = new THREE.WebGLRenderer({ canvas, antialias: true });
    renderer.setPixelRatio(devicePixelRatio);
    new ResizeObserver(renderScene).observe(canvas);
  } catch {
    canvas.replaceWith("This browser has no WebGL, so the 3D view is not shown.");
  }
}
