// Usage: node open.js FPS FRAMES FILE...
// Prints JSON with what Khronos's validator says of each GLB, and where three.js puts each file's
// bones and skinned vertices in every frame.
import { readFileSync } from "node:fs";
import validator from "gltf-validator";
import { AnimationMixer, LoopOnce, Vector3 } from "three";
import { BVHLoader } from "three/addons/loaders/BVHLoader.js";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";

const [fps, frames, ...paths] = process.argv.slice(2);

function play(root, clip) {
  const bones = [];
  const meshes = [];
  root.traverse((object) => {
    if (object.isBone && object.name !== "ENDSITE") bones.push(object);
    if (object.isSkinnedMesh) meshes.push(object);
  });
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
      vertices: meshes.flatMap(vertices),
    };
  });
  // The loader strips colons from a node's name, and keeps the file's own beside it.
  return { names: bones.map((bone) => bone.userData.name ?? bone.name), poses };
}

function vertices(mesh) {
  return Array.from({ length: mesh.geometry.attributes.position.count }, (_, index) =>
    mesh.localToWorld(mesh.getVertexPosition(index, new Vector3())).toArray(),
  );
}

async function open(path) {
  const bytes = new Uint8Array(readFileSync(path));
  if (path.endsWith(".bvh")) {
    const { skeleton, clip } = new BVHLoader().parse(new TextDecoder().decode(bytes));
    return play(skeleton.bones[0], clip);
  }
  const { issues } = await validator.validateBytes(bytes);
  const { scene, animations } = await new GLTFLoader().parseAsync(bytes.buffer, "");
  return { messages: issues.messages, ...play(scene, animations[0]) };
}

console.log(JSON.stringify(await Promise.all(paths.map(open))));
