# The nouns of an open vocabulary. A language model wrote this list for the project, domain by
# domain and from no other list, and it is under the project's licence. The names in `coco` are
# those of MS COCO's categories (Lin et al. 2014), with the words that people use for them.
#
# A comma ends a kind. `=` joins its words, the plainest first. Brackets tell SigLIP which sense is
# meant, and are not said. People are the one kind `person`. There are no brands, breeds or scenes,
# and no outfits that would name their wearer by role, origin or undress.
kinds:
  coco: >-
    person = man = woman = guy = lady = girl = boy = kid = child = baby = dude = people,
    bike = bicycle, car = suv, motorcycle = bike = motorbike, plane = airplane = jet, bus,
    train, truck, boat = ship, traffic light = light, fire hydrant = hydrant, stop sign = sign,
    parking meter = meter, bench, bird, cat = kitty = kitten, dog = puppy, horse, sheep = lamb,
    cow = bull = calf, elephant, bear, zebra, giraffe, backpack = bag, umbrella,
    handbag = bag = purse, tie (necktie), suitcase = luggage = bag = case, frisbee, skis = ski,
    snowboard = board, ball = sports ball, kite, baseball bat = bat, baseball glove = glove,
    skateboard = board, surfboard = board, tennis racket = racket, bottle = jar,
    wine glass = glass, cup = glass = mug, fork, knife, spoon, bowl = dish, banana = bananas,
    apple = apples, sandwich, orange (fruit) = oranges, broccoli, carrot = carrots,
    hot dog = hotdog, pizza = slice, donut = doughnut, cake, chair = seat, couch = sofa,
    plant = potted plant, bed, table = dining table, toilet, tv = screen = monitor,
    laptop = computer, mouse (computer), remote (control), keyboard (computer),
    phone = cell phone, microwave, oven = stove, toaster, sink, fridge = refrigerator, book,
    clock, vase, scissors, teddy bear = bear = teddy, hair dryer = hair drier, toothbrush = brush
  mammals: >-
    alpaca, anteater, antelope, armadillo, baboon, badger, bat (animal), beaver, bison, boar,
    buffalo, camel, cheetah, chimpanzee, chipmunk, cougar, coyote, deer, dolphin, donkey, echidna,
    elk, ferret, fox, gazelle, gibbon, goat, gorilla, guinea pig, hamster, hare, hedgehog,
    hippopotamus, hyena, jaguar (animal), kangaroo, koala, lemur, leopard, lion, llama, lynx,
    manatee, marmot, meerkat, mink, mole (animal), mongoose, monkey, moose, mouse (rodent),
    orangutan, otter, ox, panda, pig, platypus, polar bear, porcupine, possum, rabbit, raccoon,
    ram (animal), rat, red panda, reindeer, rhinoceros, sea lion, seal (animal), skunk, sloth,
    squirrel, tiger, walrus, warthog, weasel, whale, wolf, wombat, yak
  birds: >-
    chicken, cockatoo, crane (bird), crow, duck, eagle, finch, flamingo, goose, grouse, gull, hawk,
    heron, hummingbird, jay, kingfisher, magpie, ostrich, owl, parrot, peacock, pelican, penguin,
    pheasant, pigeon, puffin, quail, robin (bird), rooster, sandpiper, sparrow, stork, swan,
    toucan, turkey (bird), vulture, woodpecker
  other animals: >-
    alligator, chameleon, cobra, crocodile, dinosaur, frog, gecko, iguana, lizard, newt,
    salamander, snake, toad, tortoise, turtle, eel, fish, goldfish, pufferfish, seahorse, shark,
    stingray, clam, coral, crab, crayfish, jellyfish, lobster, octopus, oyster, sea anemone,
    sea urchin, seashell, shrimp, slug, snail, squid, starfish, ant, bee, beetle, butterfly,
    caterpillar, centipede, cicada, cockroach, cricket (insect), dragonfly, fly (insect),
    grasshopper, ladybug, mantis, mosquito, moth, scorpion, spider, stick insect, tick, wasp,
    worm, beehive, nest, spider web, feather, fossil, skull, skeleton, bone
  plants and land: >-
    acorn, bamboo, bouquet, bush, cactus, chestnut, christmas tree, daffodil, daisy, dandelion,
    fern, flower, fungus, grass, hay bale, hedge, leaf, lily, log, moss, mushroom, orchid,
    palm tree, pine cone, poppy, rose, seaweed, sunflower, tree, tree stump, tulip, wheat, wreath,
    beach, cave, cliff, cloud, crystal, fire, fireworks, geyser, glacier, iceberg, lake, moon,
    mountain, rainbow, river, rock, sand dune, snowman, sun, volcano, waterfall, wave, bubble
  fruit and vegetables: >-
    apricot, artichoke, asparagus, avocado, beans, beet, blackberries, blueberries, cabbage,
    cauliflower, celery, cherries, chili, coconut, corn, cucumber, eggplant, fig, garlic, ginger,
    grapefruit, grapes, kiwi (fruit), leek, lemon, lettuce, lime, mango, melon, nuts, olives,
    onion, papaya, peach, peanuts, pear, peas, pepper (vegetable), pickle, pineapple, plum,
    pomegranate, potato, pumpkin, radish, raspberries, spinach, squash (vegetable), strawberry,
    tomato, watermelon, zucchini
  food and drink: >-
    bacon, bagel, baguette, bread, brownie, burger, burrito, butter, candy, cereal, cheese,
    chips (potato), chocolate, cookie, cracker, croissant, cupcake, curry, dough, dumplings, egg,
    fries, guacamole, ham, ice cream, lasagna, lollipop, mashed potatoes, meat, meatloaf, muffin,
    noodles, omelette, pancakes, pasta, pastry, pie, popcorn, popsicle, pretzel, pudding, rice,
    salad, sauce, sausage, soup, steak, stew, sushi, taco, toast, waffle, beer, cocktail, coffee,
    juice, wine
  kitchen: >-
    baking tray, barrel, basket, blender, bottle cap, bottle opener, bucket, can (tin),
    can opener, carton, cauldron, chopsticks, coffee maker, colander, cooler (box), corkscrew,
    cutting board, dishwasher, frying pan, funnel, goblet, grater, grill, jug, kettle, ladle,
    lid, lunchbox, measuring cup, mixer (kitchen), mortar (and pestle), napkin, oven mitt,
    paper towel, peeler, plate, pot (cooking), rolling pin, salt shaker, saucer, scale (weighing),
    slow cooker, spatula, straw (drinking), strainer, teapot, thermos, tongs, tray, waffle iron,
    whisk, wok
  house: >-
    air conditioner, aquarium, armchair, ashtray, bathtub, birdcage, blanket, blinds (window),
    bookcase, box, broom, bunk bed, cabinet, calendar, candle, candlestick, ceiling fan,
    chandelier, chest (wooden), clothes hanger, clothespin, counter (kitchen), cradle, crate,
    crib, curtain, desk, door, doorknob, doormat, drawer, dresser, dustpan, fan (electric),
    faucet, filing cabinet, fire extinguisher, fireplace, flowerpot, hammock, heater, high chair,
    hourglass, iron (clothes), ironing board, lamp, lampshade, lantern, light bulb, mattress,
    mirror, mop, mosquito net, mousetrap, nightstand, outlet (electrical), painting,
    picture frame, piggy bank, pillow, plunger, poster, quilt, radiator, rocking chair, rug,
    safe (box), sewing machine, shelf, shower, shower curtain, soap, soap dispenser, sponge,
    stairs, stool, switch (light), thermostat, throne, toilet paper, towel, trash can, urinal,
    vacuum cleaner, wardrobe, washing machine, watering can, window
  things to wear: >-
    apron, belt, bib, boot, bow tie, bra, bracelet, buckle, button, cap, cape, cardigan, coat,
    cowboy hat, crown, diaper, dress, earring, gas mask, glasses, glove, goggles, gown, hat,
    helmet, hoodie, jacket, jeans, jersey, life jacket, mask, mitten, necklace, pajamas, pants,
    poncho, ring, robe, sandal, scarf, shirt, shoe, shorts, skirt, slipper, sneaker, sock,
    sombrero, suit, sunglasses, sweater, vest, watch, wig, zipper
  personal things: >-
    bandage, briefcase, cane (walking), cigarette, coin, comb, crutch, hair clip, hairbrush, key,
    lighter (cigarette), lipstick, lotion, makeup, matches, medal, money, nail polish, pacifier,
    paper bag, perfume, pills, pipe (smoking), plastic bag, razor, safety pin, sleeping bag,
    stethoscope, syringe, thermometer, toothpaste, trophy, tweezers, wallet, whistle
  office and devices: >-
    abacus, antenna, atm, barometer, battery, binder, binoculars, cable, calculator, camera,
    cash register, cassette, cassette player, chalkboard, circuit board, clipboard, compass,
    computer (desktop), crayon, crossword, disc (compact), drone, envelope, eraser, flashlight,
    floppy disk, game console, game controller, gauge, globe, hard drive, headphones, joystick,
    lens, magazine, magnifying glass, map, marker (pen), megaphone, menu, microphone, microscope,
    music player, newspaper, notebook, oscilloscope, paper, paper clip, payphone, pen, pencil,
    pencil case, pencil sharpener, photocopier, plug, printer, projector, radio, record player,
    robot, router (modem), ruler, satellite dish, slot machine, solar panel, speaker (loudspeaker),
    spotlight, stapler, stopwatch, sundial, tablet (computer), tape (roll), telephone, telescope,
    test tube, beaker, tripod, typewriter, vending machine, whiteboard
  tools: >-
    anchor, anvil, axe, bolt (metal), brick, chain, chainsaw, chisel, clamp, drill, easel, engine,
    gear, hammer, hook, horseshoe, hose, knot, ladder, lawn mower, loom, magnet, nail (metal),
    needle, net, padlock, paintbrush, pallet, pipe, pliers, plow, pole, pottery wheel, propeller,
    pulley, pump, rake, rope, saw, screw, screwdriver, shovel, spindle, spring (coil),
    tape measure, thimble, toolbox, torch, valve, wheelbarrow, wrench, yarn, arrow, bow (archery),
    cannon, dagger, gun, holster, missile, rifle, shield, spear, sword
  music: >-
    accordion, bagpipes, banjo, bassoon, bell, cello, clarinet, cymbal, drum, flute, gong, guitar,
    harmonica, harp, horn (french), maracas, oboe, organ (pipe), pan flute, piano, saxophone,
    tambourine, trombone, trumpet, tuba, ukulele, violin, wind chime, xylophone
  play: >-
    balloon, barbell, baseball, basketball, basketball hoop, bowling pin, carousel, chess set,
    dartboard, dice, doll, dumbbell, ferris wheel, figurine, fishing rod, fishing reel, football,
    gift, goal (soccer), golf ball, golf club, hockey puck, hockey stick, ice skate,
    jigsaw puzzle, marbles, paddle, parachute, pinwheel, playing cards, pool table, punching bag,
    puppet, roller coaster, roller skate, saddle, scoreboard, seesaw, sled, slide (playground),
    snorkel, soccer ball, spinning top, swimming pool, swing, tennis ball, tent, toy,
    toy blocks, trampoline, treadmill, volleyball
  vehicles: >-
    aircraft carrier, airship, ambulance, bulldozer, cable car, camper, canoe, carriage, cart,
    cement mixer, convertible, crane (construction), excavator, ferry, fire truck, forklift,
    garbage truck, glider, go kart, golf cart, gondola, harvester, helicopter, hot air balloon,
    jeep, jet ski, kayak, limousine, locomotive, police car, quad bike, race car, raft, rickshaw,
    rocket, sailboat, satellite, scooter, ship, shipping container, shopping cart, snowmobile,
    snowplow, space shuttle, speedboat, stroller, submarine, tank (military), taxi, tow truck,
    tractor, trailer, tram, tricycle, unicycle, van, wagon, wheelchair, yacht, headlight,
    license plate, seat belt, speedometer, steering wheel, tire, wheel
  buildings and streets: >-
    altar, arch, awning, balcony, banner, barn, billboard, birdhouse, bridge, building, buoy,
    bus stop, cabin, cage, castle, chimney, church, column, cross, dam, dock, doghouse, dome,
    dumpster, elevator, escalator, factory, fence, flag, fountain, garage, gas pump, gate, gazebo,
    gravestone, greenhouse, house, hut, igloo, lighthouse, mailbox, manhole cover, maze, monument,
    mosque, obelisk, pagoda, palace, phone booth, pier, pyramid, railing, railroad tracks, road,
    roof, ruins, scaffolding, scarecrow, sculpture, shed, shop, sign, silo, skyscraper, stadium,
    stage, statue, street light, temple, totem pole, tower, traffic cone, tunnel, turnstile, wall,
    water tower, well (water), wind turbine, windmill, yurt

# Words that training sentences may hold, which guess at a person's role, character or origin.
unsaid:
  role: >-
    actor army athlete baker barber bartender batter batters bicyclist biker boarder boss boxer
    bride brother burglar businessman captain cashier catcher chef clown coach cook cop cops cowboy
    cyclist dad dancer daughter doctor driver family farmer father fireman goalie goalkeeper
    grandma grandpa granny groom guard hitter husband jockey king mama marine mom mother nun nurse
    officer passenger pilot pioneer pirate pitcher player players police policeman priest princess
    pro queen ref referee rider runner sailor singer sister skateboarder skater skier skiier
    snowboarder soldier son spectator spiderman student surfer surgeon teacher ump umpire waiter
    waitress wife worker bro daddy leader momma mommy monk parent photographer santa server
  character: >-
    angry ass bad baldy chick chubby chunky crazy creepy cute drunk dumb fat goofy gross happy
    hungry lonely nerd pretty sad sexy shit skinny stupid ugly weird bitch creeper crotch fatter fattest funny
    hottie lisa military mr naked nasty obama omg wtf
  origin: african american arab asian caucasian chinese hispanic indian japanese latino mexican
# Before a word for a person these would be read as a guess at origin.
unsaid_of_people: black brown white

# The rest serves to read other speakers' words, as the `naming` score does. No model says these.
# Further words that are true of a kind, besides its own, its narrower kinds' and, for people, roles.
also:
  person: >-
    gentleman, gal, lad, fellow, toddler, infant, teen, teenager, youth, male, female, individual,
    someone, somebody, figure, couple, crowd, blonde, brunette, redhead, grandmother, grandfather,
    customer, vendor, shopper, tourist, traveler, commuter, musician,
    performer, sportsman, motorcyclist, equestrian, swimmer, jogger, fielder, kicker, thrower,
    firefighter, businesswoman, onlooker, bystander, chick
  bike: cycle, tricycle
  car: sedan, hatchback, van, minivan, cab, automobile, wagon, coupe
  motorcycle: moped, scooter, cycle, moto, motor cycle, dirtbike, harley
  plane: aircraft, aeroplane, airliner, jetliner, biplane, seaplane
  bus: minibus, coach, trolleybus, double decker, double-decker, shuttle
  train: subway, metro, trolley, streetcar, railcar, caboose, boxcar, train car, train engine
  truck: pickup, lorry, semi, firetruck, fire engine, van, ambulance
  boat: vessel, barge, tugboat, rowboat, motorboat, dinghy, catamaran
  traffic light: stoplight, stop light, signal
  bench: pew, seat
  bird: seagull, hen, dove, duckling, chick, parakeet, egret, cardinal, macaw, emu
  cat: tabby, feline
  dog: >-
    pup, doggy, doggie, canine, hound, terrier, retriever, labrador, poodle, pug, bulldog, beagle,
    husky, collie, spaniel, chihuahua, dachshund, corgi, dalmatian, german shepherd, pit bull
  horse: pony, foal, stallion, mare, colt
  sheep: ewe
  cow: cattle, steer, heifer
  bear: cub, grizzly
  backpack: rucksack, knapsack, pack
  umbrella: parasol
  tie: necktie, bowtie
  suitcase: baggage, briefcase, suit case
  surfboard: surf board
  tennis racket: racquet
  bottle: flask
  wine glass: wineglass, goblet
  cup: teacup, tumbler
  bowl: ramekin
  sandwich: sub, hamburger, cheeseburger, panini, hoagie
  orange: orange fruit, tangerine, clementine, mandarin
  hot dog: sausage, wiener, frankfurter, chili dog
  cake: cheesecake
  chair: recliner, stool, highchair, lounger
  couch: loveseat, love seat, settee, futon, sectional
  plant: houseplant, flowerpot, planter, flower, fern, cactus, succulent, shrub
  bed: mattress, bunk, crib
  table: tabletop
  toilet: urinal, commode, potty, toilet bowl
  tv: television, display
  laptop: notebook, macbook
  remote: remote control, controller, wiimote
  phone: cellphone, smartphone, iphone, telephone, mobile
  microwave: microwave oven
  oven: stovetop, cooker, range
  sink: basin, washbasin
  fridge: freezer
  book: novel, textbook, cookbook, paperback
  vase: urn
  teddy bear: teddybear, stuffed animal, stuffed toy, plush toy, plushie, soft toy
  hair dryer: hairdryer, dryer
unspoken:
  # These stand for a person, as `things to wear` do.
  worn: >-
    t-shirt, tshirt, tee, blouse, sweatshirt, jumper, blazer, tuxedo, uniform, outfit, clothes,
    clothing, trousers, leggings, sleeve, beanie, wetsuit, tank top, tie, hand, arm
  body: >-
    head, face, hair, beard, ponytail, eye, ear, nose, mouth, neck, shoulder, arm, elbow, hand,
    finger, thumb, torso, body, butt, leg, knee, foot
  # After a noun, these leave its kind as it is: "zebra tail", "pizza slice".
  part: >-
    tail, wing, paw, trunk, fur, slice, floret, stalk, stem, crust, bun, peel, wheel, tire, seat,
    screen, door, handle, hood, lid, cushion
  # Too wide to be a right name, or a wrong one.
  general: >-
    animal, mammal, creature, pet, wildlife, vehicle, food, meal, snack, dessert, fruit, citrus,
    vegetable, veggie, produce, drink, beverage, furniture, appliance, device, electronics, equipment,
    container, utensil, tool, accessory, machine, structure
  # What a picture may well show although no box marks it.
  backdrop: >-
    wall, floor, ceiling, window, door, curtain, shelf, cabinet, counter, countertop, plate, tray,
    tablecloth, cloth, fabric, carpet, rug, room, kitchen, bathroom, bedroom, restaurant, building,
    street, road, sidewalk, pavement, station, fence, pole, field, court, park, ground, dirt, sand,
    snow, grass, tree, bush, leaf, rock, mountain, beach, water, ocean, wave, sky, cloud, landscape,
    forest, city, surface, office, classroom, store, bar, rack
