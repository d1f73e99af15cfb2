// Usage: node open.js FPS FRAMES FILE...
// Prints JSON with what Khronos's validator says of each GLB, and where three.js puts each file's
// bones and skinned vertices in every frame of its last animation. For a character, whose mesh is
// large, it prints just the height of the soles in place of the vertices.
import { readFileSync } from "node:fs";
import validator from "gltf-validator";
import { AnimationMixer, LoopOnce, Vector3 } from "three";
import { BVHLoader } from "three/addons/loaders/BVHLoader.js";
import { MeshoptDecoder } from "three/addons/libs/meshopt_decoder.module.js";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";

const [fps, frames, ...paths] = process.argv.slice(2);

function play(root, clip, isCharacter) {
  const bones = [];
  const meshes = [];
  root.traverse((object) => {
    if (object.isBone && object.name !== "ENDSITE") bones.push(object);
    if (object.isSkinnedMesh) meshes.push(object);
  });
  const { soles, height } = isCharacter ? measure(root, meshes) : { soles: [] };
  const mixer = new AnimationMixer(root);
  const action = mixer.clipAction(clip).setLoop(LoopOnce);
  action.clampWhenFinished = true;
  action.play();
  const poses = Array.from({ length: frames }, (_, frame) => {
    // Key times are float32, and a STEP key must have been reached.
    mixer.setTime(Math.fround(frame / fps));
    root.updateMatrixWorld(true);
    return {
      bones: bones.map((bone) => bone.getWorldPosition(new Vector3()).toArray()),
      vertices: isCharacter ? [] : meshes.flatMap(vertices).map((x) => place(...x).toArray()),
      sole: Math.min(...soles.map((x) => place(...x).y)),
    };
  });
  // The loader strips colons from a node's name, and keeps the file's own beside it.
  return { names: bones.map((bone) => bone.userData.name ?? bone.name), poses, height };
}

function vertices(mesh) {
  return Array.from({ length: mesh.geometry.attributes.position.count }, (_, i) => [mesh, i]);
}

function place(mesh, index) {
  return mesh.localToWorld(mesh.getVertexPosition(index, new Vector3()));
}

// The body's height as the file has it, and the vertices that go with a foot or a toe.
function measure(root, meshes) {
  root.updateMatrixWorld(true);
  const all = meshes.flatMap(vertices);
  const heights = all.map((x) => place(...x).y);
  const [low, high] = [Math.min, Math.max].map((pick) => heights.reduce((a, b) => pick(a, b)));
  return { soles: all.filter((x) => /foot|toe|ball/i.test(heaviestBone(...x))), height: high - low };
}

function heaviestBone({ geometry, skeleton }, index) {
  const weights = [0, 1, 2, 3].map((x) => geometry.attributes.skinWeight.getComponent(index, x));
  const slot = weights.indexOf(Math.max(...weights));
  return skeleton.bones[geometry.attributes.skinIndex.getComponent(index, slot)].name;
}

async function open(path) {
  const bytes = new Uint8Array(readFileSync(path));
  if (path.endsWith(".bvh")) {
    const { skeleton, clip } = new BVHLoader().parse(new TextDecoder().decode(bytes));
    return play(skeleton.bones[0], clip);
  }
  const { issues } = await validator.validateBytes(bytes);
  // Node.js cannot decode images.
  const noTextures = () => ({ name: "no_textures", loadTexture: async () => null });
  const loader = new GLTFLoader().setMeshoptDecoder(MeshoptDecoder).register(noTextures);
  const { scene, animations, asset } = await loader.parseAsync(bytes.buffer, "");
  const isCharacter = asset.generator !== "mocax";
  const played = animations.length ? play(scene, animations.at(-1), isCharacter) : {};
  return { messages: issues.messages, ...played };
}

console.log(JSON.stringify(await Promise.all(paths.map(open))));
